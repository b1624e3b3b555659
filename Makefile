PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint format lock

run: $(READY)
	@$(BIN)/jaxwatch run --depth release --exit-zero

test: $(READY)
	$(BIN)/pytest -n auto --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	-$(BIN)/ruff check -q --fix-only .
	$(BIN)/ruff format .

lock:
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxwatch needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "$$(grep '^uv==' requirements.lock)"

$(READY): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	@touch $@
