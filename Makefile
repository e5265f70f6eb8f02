PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu lint bench bench-gpu

demo: .venv/installed
	$(BIN)/bptt demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

test-gpu: .venv/installed-dev
	TRITON_INTERPRET=0 $(BIN)/pytest -q tests/gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
