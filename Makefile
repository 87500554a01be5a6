PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
BIN := "$(abspath $(VENV))/bin"

# A virtual environment holds its own path, so it is installed again after the project moves.
INSTALLED := $(VENV)/installed-$(shell pwd -P | cat - pyproject.toml constraints.txt | cksum | cut -d' ' -f1)

.PHONY: demo run install test quick lint docs up bench

run: install
	@git rev-parse --git-dir >/dev/null 2>&1 || $(BIN)/dvc config --local core.no_scm true
	@study=$$($(BIN)/python -m pipelines.choose_study $${STUDY:+"$$STUDY"}) && $(BIN)/dvc repro && echo && \
	cat "reports/$$study/summary.md" && echo && echo "Report: reports/$$study/report.html"

demo: install
	@exec $(BIN)/python -m ida.web.demo

install: $(INSTALLED)

$(INSTALLED):
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11, 4) <= sys.version_info < (3, 15) and "ida needs Python 3.11.4 to 3.14: make PYTHON=python3.11")'
	@if [ -f $(VENV)/pyvenv.cfg ] && ! grep -qsF "$(realpath $(VENV))" $(VENV)/bin/pip; then moved=--clear; fi; \
	$(PYTHON) -m venv $$moved $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[heic,s3,pipelines,dev]'
	@rm -f $(VENV)/installed-* && touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

quick: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m quick

docs: install
	$(BIN)/python -m ida.cli.reference docs/reference.md

up: install
	@exec $(BIN)/python -m pipelines.services

bench: install
	$(BIN)/python -m benchmarks
