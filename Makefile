PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: test lint unit live faults chaos install-test demo bench parity clean

test: lint $(INSTALLED)  ## Everything that CI runs
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)  ## ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(INSTALLED)  ## The tests that need no control plane
	$(BIN)/pytest tests/unit $(ARGS)

live: $(INSTALLED)  ## The tests against real etcd and kube-apiserver
	$(BIN)/pytest tests/live $(ARGS)

faults: $(INSTALLED)  ## The fault tests at full size, and the hand-over times
	$(BIN)/pytest tests/live/faults/check_full_size.py $(ARGS)

chaos: $(INSTALLED)  ## Churn under faults and leader kills; ARGS='--minutes 10 --seed 1'
	$(BIN)/python -m tests.chaos $(ARGS)

install-test: $(INSTALLED)  ## A wheel and the last commit each schedule a pod from a fresh venv
	$(BIN)/pytest tests/install/check_install.py $(ARGS)

demo: $(INSTALLED)  ## Schedule a small workload on a local control plane; ARGS=--keep leaves it up
	$(BIN)/python examples/demo.py $(ARGS)

bench: $(INSTALLED)  ## Compare with kube-scheduler; ARGS=--help lists the options
	$(BIN)/python -m bench $(ARGS)

parity: $(INSTALLED)  ## Compare 10,000 decisions with kube-scheduler's; ARGS='--seed 7 --count 500'
	$(BIN)/python -m tests.parity $(ARGS)

clean:
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
