PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

QUICK := alignment audio cli data flow_solvers generate import interop recipe reference text utterances
ON_DEVICE := alignment precision reference glow_reference wavenet_reference reflow hifigan

.PHONY: demo test quick lint package benchmark gpu

demo: $(VENV)/with-test
	$(BIN)/jaxspeech train demo

# Most of its time is compilation, so LLVM does less here. `quick` and `package` keep the defaults.
test: export XLA_FLAGS += --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true
test: $(VENV)/with-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

quick: $(VENV)/with-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(QUICK:%=tests/test_%.py)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package:
	.ci/package $(QUICK:%=tests/test_%.py)

benchmark: $(VENV)/with-benchmark
	$(BIN)/python -m benchmarks

# Checks the reference cases on the GPU, and then times it in the two precisions that suit one.
gpu: $(VENV)/with-cuda $(VENV)/with-benchmark $(VENV)/with-test
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest --numprocesses 7 --dist loadfile \
		$(ON_DEVICE:%=tests/test_%.py)
	$(BIN)/python -m benchmarks --rounds 2 --precision bfloat16 --json bfloat16.json
	$(BIN)/python -m benchmarks --rounds 2 --precision tensorfloat32 --json tensorfloat32.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp per extra, so that each target installs only what it needs, once.
$(VENV)/with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
