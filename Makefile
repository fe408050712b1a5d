PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE
READY := .venv/.ready

.PHONY: demo quick test test-long chaos real-model bench lint lock

demo: $(READY)
	$(BIN)/roundsman demo

quick: $(READY)
	$(BIN)/pytest -q -n 2 tests/unit tests/store tests/integration/northstar

test: $(READY)
	$(BIN)/pytest -q -n 4 --dist loadgroup -m 'not long'

test-long: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadgroup -m long

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

real-model: $(READY)
	$(BIN)/pytest -q tests/real_model/on_llama_cpp.py $(ARGS)

bench: $(READY)
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt --group bench
	npm install --silent --no-audit --no-fund --prefix .venv @restatedev/restate-server
	$(BIN)/python -m benchmarks.peers $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	luacheck --quiet shared

lock: $(READY)
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate --upgrade -o constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt \
		-r pyproject.toml --all-extras -e . --group dev
	touch $@
