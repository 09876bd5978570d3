PYTHON ?= python3
VENV ?= .venv
GPU_PYTHON ?= 3.12
BIN = $(VENV)/bin

.PHONY: demo test lint bench bench-networks test-gpu bench-gpu gpu-bundle

demo: $(VENV)/.product
	$(BIN)/fusewright explain examples/mlp_train_step.hlo
	$(BIN)/fusewright run examples/attention.hlo --check
	$(BIN)/python examples/train_mlp.py

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/.reference
	$(BIN)/python benchmarks/cpu.py
	$(BIN)/python benchmarks/feeds.py
	$(BIN)/python benchmarks/first_result.py
	$(BIN)/python benchmarks/gpu_calls.py
	$(BIN)/python benchmarks/jax_calls.py
	$(BIN)/python benchmarks/jax_calls.py --training
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python examples/gpt2.py

bench-networks: $(VENV)/.peers
	$(BIN)/python benchmarks/networks.py

test-gpu: $(VENV)/.cuda
	$(BIN)/pytest -q --on cuda --on vulkan-gpu

bench-gpu: $(VENV)/.cuda
	$(BIN)/python -m pip install -q 'jax[cuda13]'
	$(BIN)/python benchmarks/gpu.py

gpu-bundle:
	$(PYTHON) scripts/make_gpu_bundle.py --python $(GPU_PYTHON)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev $(VENV)/.reference $(VENV)/.peers $(VENV)/.cuda: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev,$*]'
	touch $@
