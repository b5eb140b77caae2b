# The version in .python-version: by its own name on the PATH, or as python3 where pyenv or uv has chosen it.
VERSION := $(shell cat .python-version)
PYTHON ?= $(shell for name in python$(VERSION) python3; do \
	$$name --version 2>/dev/null | grep -q ' $(VERSION)\.' && echo $$name && break; done)
BIN := .venv/bin

# Without cached bytecode, every command that the tests start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench gpu

demo: .venv/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh samples/demo.sh

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# CUDA=12 for an older driver.
CUDA ?= 13
gpu: .venv/.dev .venv/.bench .venv/.cuda$(CUDA)
	TEST_SEEDS=$${TEST_SEEDS:-0.2} $(BIN)/pytest -n 4 -m gpu
	$(BIN)/python -m benchmarks gpu $(ARGS)

.venv/.installed: pyproject.toml .python-version
	$(if $(PYTHON),,$(error Python $(VERSION) is not on the PATH; get it with "uv python install $(VERSION)" or "pyenv install $(VERSION)"))
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

# Installs the extra of the same name.
.venv/.%: .venv/.installed
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
