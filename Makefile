PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench fuzz docs coverage plants

run: .venv/.run
	$(BIN)/moorage dev -job examples/web.nomad.hcl

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.run
	$(BIN)/python -m bench $(ARGS)

coverage: .venv/.dev
	$(BIN)/python -m tests.chaos.measure_coverage $(ARGS)

docs: .venv/.run
	$(BIN)/python docs/generate.py

fuzz: .venv/.run
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	$(BIN)/python -m fuzz $(ARGS)

plants: .venv/.dev
	$(BIN)/python -m tests.chaos.mutants $(ARGS)

# Not python: a venv that failed for want of ensurepip has that already.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "moorage needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --use-pep517 --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --use-pep517 --editable '.[dev]'
	@touch $@ .venv/.run
