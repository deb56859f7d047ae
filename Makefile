PYTHON ?= python3
PORT ?= 8000
JOBS ?= 2
BIN := .venv/bin

.PHONY: run helpdesk test test-slow bench faults lint requirements

run: .venv/run.installed
	$(BIN)/python manage.py agents_demo --port $(PORT)

helpdesk: .venv/run.installed
	$(BIN)/python examples/helpdesk/manage.py demo --port $(PORT)

test: .venv/test.installed
	$(BIN)/pytest --numprocesses $(JOBS) -m 'not (slow or live)' $(ARGS)

test-slow: .venv/test.installed
	$(BIN)/pytest --numprocesses $(JOBS) -m 'slow and not (live or benchmark)' $(ARGS)

bench: .venv/test.installed .venv/peers/installed
	AGENTS_BENCH_PEERS=.venv/peers/bin/python $(BIN)/python -m benchmarks $(ARGS)

faults: .venv/test.installed
	$(BIN)/pytest -m benchmark -q -s --show-capture=no

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.settings

requirements: .venv/test.installed
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make requirements" \
		pyproject.toml --extra js --extra mcp --extra mysql --extra otel -o requirements.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate --custom-compile-command "make requirements" \
		pyproject.toml --all-extras --group dev -c requirements.txt -o requirements-dev.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/run.installed: requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -r requirements.txt
	@touch $@

.venv/test.installed: requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -r requirements-dev.txt
	@touch $@

.venv/peers/installed: benchmarks/peers.txt .venv/test.installed
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python .venv/peers
	$(BIN)/uv pip install -q --compile-bytecode --python .venv/peers/bin/python -r benchmarks/peers.txt
	@touch $@
