PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-slow lint pins redis

demo: .venv/.runtime
	@$(BIN)/runbrake demo

test: .venv/.dev redis
	$(BIN)/pytest -q -rfEs --numprocesses auto --maxprocesses 8

test-slow: .venv/.dev redis
	$(BIN)/pytest -q -m slow --timeout 900

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

redis:
	@tests/support/get-redis

# Moves every pin to the newest release that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear .tools/pins
	.tools/pins/bin/python -m pip install --quiet --editable '.[dev]'
	.tools/pins/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "runbrake needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
