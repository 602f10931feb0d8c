PYTHON ?= python3
VENV ?= .venv
TESTS ?=
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n auto --maxprocesses 4
# PyG Temporal declares two compiled packages that it does not need.
PYG_TEMPORAL := --no-deps torch-geometric-temporal==0.56.2

.PHONY: demo test test-slow test-pretrained lint docs setup

demo: $(VENV)/.installed
	$(BIN)/stgraph demo

test: setup
	$(PYTEST) $(TESTS)

test-slow: setup
	$(PYTEST) -m slow $(TESTS)

test-pretrained: setup
	$(BIN)/pytest -q -m pretrained

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: setup
	$(BIN)/zensical build --strict --clean

setup: $(VENV)/.installed-dev

$(VENV)/.installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet $(PYG_TEMPORAL)
	touch $@
