PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PLAYWRIGHT := $(VENV)/.playwright

.PHONY: test lint unit seeds live e2e e2e-kind e2e-context image-test faults chaos install-test upgrade-test page-test replay-picture demo bench bench-steady bench-parked bench-memory bench-tenants bench-gangs bench-slow-replies bench-selectors bench-churn bench-cold-start bench-chart bench-report bench-simulate bench-replay bench-packing parity clean

# Three workers run the live tests, which spend half their time waiting, and a fourth fills the two
# cores with unit tests: see tests/conftest.py. GOGC lets the Go servers use memory in place of CPU.
test: lint $(INSTALLED)  ## Lint, and the unit, live and end-to-end tests
	GOGC=400 $(BIN)/pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)  ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(INSTALLED)  ## The tests that need no control plane
	$(BIN)/pytest tests/unit $(ARGS)

seeds: $(INSTALLED)  ## Gangs, quotas, queues, moves and replicas through many more random histories than in `test`
	HISTORY_SEEDS=$${HISTORY_SEEDS:-50} $(BIN)/pytest tests/unit/test_teams_and_jobs.py tests/unit/simulate/test_defragment.py tests/unit/engine/test_replicas.py $(ARGS)

live: $(INSTALLED)  ## The tests against real etcd and kube-apiserver
	$(BIN)/pytest tests/live $(ARGS)

faults: $(INSTALLED)  ## The fault tests at full size, and the hand-over times
	$(BIN)/pytest tests/live/faults/check_full_size.py $(ARGS)

chaos: $(INSTALLED)  ## Churn under faults and leader kills; ARGS='--minutes 10 --seed 1'
	$(BIN)/python -m tests.chaos $(ARGS)

e2e: $(INSTALLED)  ## Apply deploy/ to a local control plane and test it; KUBERNETES_VERSION=1.31.4
	$(BIN)/pytest e2e --kubernetes-version=$(KUBERNETES_VERSION) $(ARGS)

e2e-kind: $(INSTALLED)  ## The same tests on a new kind cluster; needs Docker; KUBERNETES_VERSION or NODE_IMAGE
	$(BIN)/pytest e2e --kind --kubernetes-version=$(KUBERNETES_VERSION) --node-image='$(NODE_IMAGE)' --timeout=1200 $(ARGS)

e2e-context: $(INSTALLED)  ## The same tests on CONTEXT=name; IMAGE=name installs deploy/ first
	$(if $(CONTEXT),,$(error name a context of your kubeconfig: make e2e-context CONTEXT=name))
	$(BIN)/pytest e2e --context='$(CONTEXT)' --image='$(IMAGE)' --timeout=600 $(ARGS)

image-test: $(INSTALLED)  ## Build the image and run both commands from it; needs root, buildah, debootstrap
	$(BIN)/pytest tests/deploy/check_image.py $(ARGS)

install-test: $(INSTALLED)  ## A wheel and the last commit each schedule a pod from a fresh venv
	$(BIN)/pytest tests/install/check_install.py $(ARGS)

upgrade-test: $(INSTALLED)  ## The manual's upgrade from 0.1.0 and its rollback, live; needs the git history
	$(BIN)/pytest tests/install/check_upgrade.py $(ARGS)

page-test: $(PLAYWRIGHT)  ## The page of a replay in Chromium, which it installs as root on Debian
	$(BIN)/pytest tests/page/check_page.py $(ARGS)

replay-picture: $(PLAYWRIGHT)  ## Draw docs/replay.png from the page of replay --example
	$(BIN)/python -m tests.page.picture docs/replay.png

demo: $(INSTALLED)  ## Gangs in racks and two teams sharing GPUs, on a local control plane; ARGS=--keep leaves it up
	$(BIN)/python examples/demo.py $(ARGS)

bench: $(INSTALLED)  ## Compare with kube-scheduler; ARGS=--help lists the options
	$(BIN)/python -m bench $(ARGS)

bench-steady: $(INSTALLED)  ## Time from creation to binding at 100 pods a second
	$(BIN)/python -m bench.steady $(ARGS)

bench-parked: $(INSTALLED)  ## CPU per pod beside 10,000 parked pods, under churn
	$(BIN)/python -m bench.parked $(ARGS)

bench-memory: $(INSTALLED)  ## Memory and collector pauses with 7 KB pods
	$(BIN)/python -m bench.memory $(ARGS)

bench-cold-start: $(INSTALLED)  ## Time to the first Binding beside 150,000 pods of 7 KB
	$(BIN)/python -m bench.cold_start $(ARGS)

bench-tenants: $(INSTALLED)  ## What one tenant's objects cost the others, case by case
	$(BIN)/python -m bench.tenants $(ARGS)

bench-gangs: $(INSTALLED)  ## A gang of thousands, and hundreds of gangs that wait
	$(BIN)/python -m bench.gangs $(ARGS)

bench-slow-replies: $(INSTALLED)  ## A distant API server, and a webhook that never answers
	$(BIN)/python -m bench.slow_replies $(ARGS)

bench-selectors: $(INSTALLED)  ## Costly and distinct device selectors over 4,000 GPUs
	$(BIN)/python -m bench.device_selectors $(ARGS)

bench-churn: $(INSTALLED)  ## Memory over ten minutes of ever new names
	$(BIN)/python -m bench.churn $(ARGS)

bench-chart: $(INSTALLED)  ## Draw docs/benchmark.svg from ARGS=FILE, a file of the others' --json
	$(BIN)/python -m bench.chart -o docs/benchmark.svg $(ARGS)

bench-report: $(INSTALLED)  ## Print the tables of ARGS=FILE as Markdown
	$(BIN)/python -m bench.report $(ARGS)

bench-simulate: $(INSTALLED)  ## Time and memory of simulate, up to 150,000 pods; ARGS='--scale 0.1'
	$(BIN)/python -m bench.simulation $(ARGS)

bench-replay: $(INSTALLED)  ## Waits under each policy, and growth, on ITP's traces; ARGS=FOLDER
	$(BIN)/python -m bench.replay $(ARGS)

bench-packing: $(INSTALLED)  ## GPUs allocated in FGD's experiment, on the openb traces; ARGS=FOLDER
	$(BIN)/python -m bench.packing $(ARGS)

parity: $(INSTALLED)  ## Compare 15,000 decisions with kube-scheduler's; ARGS='--run alpha --seed 7 --count 500'
	$(BIN)/python -m tests.parity $(ARGS)

clean:
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

# Not in the extra dev, so that `make test` does not wait for it.
$(PLAYWRIGHT): $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt playwright
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q src  # as pip does for a package that is not editable
	touch $@
