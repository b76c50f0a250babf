# `make demo` and `make test` set up all that they need, uv included, inside this folder.
PYTHON ?= python3
UV := $(or $(shell command -v uv 2>/dev/null),.tools/uv/bin/uv)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test quick lint setup docs pins

demo: $(READY)
	$(BIN)/benchlib demo

test: $(READY)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Without the tests that start real programs.
quick: $(READY)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

# Regenerates docs/reference/ from the code.
docs: $(READY)
	$(BIN)/python docs/generate.py

# Chooses the newest versions that pyproject.toml allows.
pins: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --upgrade --no-header --no-annotate \
		--group dev --all-extras pyproject.toml --output-file constraints.txt

# A .venv whose set-up never finished is made again, so that another PYTHON can be tried.
$(READY): pyproject.toml constraints.txt | $(UV)
	test -f $@ || $(UV) venv --quiet --clear --python $(PYTHON) .venv
	$(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --group dev --editable .
	touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --target .tools/uv uv
