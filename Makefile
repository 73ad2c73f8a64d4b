DATASET ?= wine.csv
EXTRAS ?= dev

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true

# Python 3.14 if there is one, else a later one. Each command is also tried from the root directory,
# because pyenv runs no Python here unless it has the version in .python-version.
PRINT_EXECUTABLE = -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)'
PYTHON ?= $(shell for command in python3.14 "$$(uv python find --system 3.14 2>/dev/null)" \
	python3 python3.15; do for directory in . /; do \
	(cd $$directory && "$$command" $(PRINT_EXECUTABLE)) 2>/dev/null && exit; done; done)
INSTALL = .venv/bin/python -m pip install --quiet --constraint constraints.txt
SPECS = pyproject.toml requirements.txt constraints.txt

.PHONY: run ui test quick lint benchmark pins

run: .venv/installed
	.venv/bin/mlflow run . -P dataset="$(DATASET)" --env-manager local

ui: .venv/installed
	.venv/bin/mars-mlflow ui

test: .venv/installed-$(EXTRAS)
	.venv/bin/pytest -n 2 --dist loadgroup

quick: .venv/installed-$(EXTRAS)
	.venv/bin/pytest -n 2 -m "not slow"

lint: .venv/installed-$(EXTRAS)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

benchmark: .venv/installed-$(EXTRAS)
	.venv/bin/python -m benchmarks

# One file serves every platform and supported Python.
pins: .venv/installed-$(EXTRAS)
	.venv/bin/uv pip compile --quiet --universal --python-version 3.14 --all-extras --upgrade \
		--no-header --no-annotate pyproject.toml -o constraints.txt

.venv/bin/python:
	"$(or $(PYTHON),$(error Found no Python 3.14 or later. Install it, or set PYTHON=/path/to/python))" \
		-m venv .venv

.venv/installed: $(SPECS) | .venv/bin/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: $(SPECS) | .venv/bin/python
	@.venv/bin/python -c 'import sys; sys.version_info < (3, 15) or sys.exit( \
		"Development needs Python 3.14, which has all the extras. Install it, and delete .venv.")'
	$(INSTALL) --editable ".[$*]"
	touch $@ .venv/installed
