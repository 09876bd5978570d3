PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint test-gpu bench-gpu

demo: $(VENV)/.product
	$(BIN)/fusewright explain examples/mlp_train_step.hlo
	$(BIN)/fusewright run examples/attention.hlo --check
	$(BIN)/python examples/train_mlp.py

test: $(VENV)/.development
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
