# Every target sets up what it needs in .venv. Only Python 3.11 or later, git and make are needed.
PYTHON ?= python3
BIN := .venv/bin

# Tests start hundreds of Python processes, and without bytecode each compiles its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo docs lint quick test

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/dev: .venv/base
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

.venv/bench: .venv/base
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	-npm install --silent --prefix .tools/ccusage ccusage@20.0.24
	-$(BIN)/python -m venv .tools/claude-tap && .tools/claude-tap/bin/pip install --quiet claude-tap==0.1.146
	@touch $@

demo: .venv/base
	@rm -rf .demo/5a3b1e00-*
	@sample=$$($(BIN)/python -m evs.agents.sample .demo) && \
	export EVS_STORE=.demo/evs.db PAGER=cat && \
	for command in "replay $$sample --call 44" "audit $$sample"; do \
		printf '\n$$ evs %s\n\n' "$$command" && $(BIN)/evs $$command || exit; \
	done
	@printf '\nThat session is made up. Try your own: %s audit, in a project folder.\n' "$(CURDIR)/$(BIN)/evs"

test: .venv/dev
	$(BIN)/pytest -n auto --dist worksteal

# Leaves out the slow tests, and those that need real logs, PostgreSQL, a browser or an agent.
quick: .venv/dev
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

# `make bench FLAGS=--full` adds the largest cases. Without npm, the race with ccusage is skipped.
# `make bench AGAINST=<git revision>` runs that revision's benchmarks too, and compares the two.
BENCH = $(if $(AGAINST),-m tests.benchmarks.compare $(AGAINST),-m pytest tests/benchmarks)
bench: .venv/bench
	PATH="$(CURDIR)/.tools/ccusage/node_modules/.bin:$$PATH:$(CURDIR)/.tools/claude-tap/bin" \
	$(BIN)/python $(BENCH) --benchmark-quiet $(FLAGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

docs: .venv/base
	$(BIN)/python -m evs.cli.reference > docs/reference/commands.md
	$(BIN)/python -m evs.parquet.reference > docs/reference/dataset.md
