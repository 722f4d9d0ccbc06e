PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/with-test
	$(BIN)/jaxspeech train demo

test: $(VENV)/with-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/with-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra, so that each target installs only what it needs, once.
$(VENV)/with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
