name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.goal }} (Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
        - {python: "3.11", goal: test}
        - {python: "3.13", goal: unit}
        - {python: "3.11", goal: e2e KUBERNETES_VERSION=1.31.4}
        - {python: "3.11", goal: e2e-kind}
        - {python: "3.11", goal: page-test}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ matrix.python }}
        cache: pip
        cache-dependency-path: constraints.txt
    # The tests use it to fetch Kubernetes, etcd, Helm, Prometheus and kind.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    # So that the tests can run pyscheduler as PID 1, and as a user with no name.
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - run: make ${{ matrix.goal }}
