PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint check-install docs install

demo: install
	$(BIN)/python -m experiments.demo

test: install
	$(BIN)/python -m pytest -q -n 2 --dist=loadfile

test-slow: install
	$(BIN)/python -m pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-install: install
	PYTHON=$(PYTHON) bash tests/check_install.sh $(FROM)

docs: install
	$(BIN)/python -m docs.generate

install: .venv/installed

.venv/installed: setup.cfg requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt
	touch $@
