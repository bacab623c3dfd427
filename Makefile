PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[train,runtimes,cluster,app,dev]'
	$(BIN)/python -m compileall -q fireds
	touch $@

demo: setup
	$(BIN)/fireds demo

test: setup
	$(BIN)/pytest

test-slow: setup
	$(BIN)/pytest -m slow --capture=no

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
