# Needs only Python 3.11 or newer, and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses=3 --dist=loadfile
# Python's container images set it, and every process would then spend seconds on compiling.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo sandbox test test-full test-pods bench soak fuzz lint format lock clean

demo: $(INSTALLED)
	@$(BIN)/dm-operator demo

sandbox: $(INSTALLED)
	@$(BIN)/dm-operator sandbox

# About five minutes on two cores. It leaves out the tests that are marked `full`.
test: lint
	$(PYTEST) -m "not full" $(PYTEST_ARGS)

test-full: lint
	$(PYTEST) $(PYTEST_ARGS)

# The charts as real pods. It needs root, and names the Debian packages that it lacks.
test-pods: $(INSTALLED)
	$(BIN)/python -m tests.pods $(PYTEST_ARGS)

# BENCH_ARGS names some of the benchmarks.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak $(SOAK_ARGS)

fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c requirements.txt -e '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(FUZZ_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# After a change to the dependencies. LOCK_ARGS=--upgrade also moves the existing pins.
lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet pyproject.toml --extra=sandbox --extra=dev --universal \
		--python-version=3.11 --custom-compile-command="make lock" \
		--output-file=requirements.txt $(LOCK_ARGS)

clean:
	rm -rf .venv dist .fuzz .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"dm-operator needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	@echo "Installing the Python packages into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -r requirements.txt -e .
	@touch $@
