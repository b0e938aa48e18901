PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

# Exported as written, so that make and the shell treat the message as text.
ASK ?= When will order 1042 arrive?
override ASK := $(value ASK)
export ASK

.PHONY: demo test test-slow test-inspector test-local test-lowest test-newest docs lint soak bench cluster

demo: $(VENV)/$(if $(RETINUE_MODEL),.core,.local)
	@$(BIN)/retinue run --model "$${RETINUE_MODEL:-local}" -- examples/support/desk.py:desk "$$ASK"

# Hundreds of tests start a process, which would compile Retinue anew where PYTHONDONTWRITEBYTECODE is set.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 4 --dist loadgroup

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n 3 --dist loadgroup -m slow

test-inspector: $(VENV)/.dev
	INSPECTOR_DEPLOYED=1 $(BIN)/pytest -q -m "" tests/inspector
	INSPECTOR_BROWSER=firefox $(BIN)/pytest -q -m "" tests/inspector

test-local: $(VENV)/.dev
	$(BIN)/pytest -m local

# The oldest version of each dependency that pyproject.toml allows, on a quick set of tests that use them.
LOWEST := $(VENV)-lowest
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct -e . "pytest>=8" "pytest-timeout>=2.3"
	$(LOWEST)/bin/pytest -q tests/project/test_commands_start.py tests/durable/test_stored_values.py \
		$(addprefix tests/tool_calls/test_,classes.py from_schema.py functions.py outputs.py) \
		tests/openapi_tools/test_requests.py

# The engine depends on how asyncio behaves, so its tests also run on the Python that scripts/install-tools fetched.
# test_tools.py is left out, as the pinned NumPy has no wheel for it.
NEWEST := $(VENV)-newest
test-newest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .cache/python/bin/python $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST)/bin/python --constraint constraints.txt -e . pytest pytest-timeout pytest-xdist
	$(NEWEST)/bin/pytest -q -n 2 tests/runtime tests/durable/test_pauses.py tests/promises/test_random_trees.py \
		--ignore tests/runtime/test_tools.py -k "not (postgres or sqlite or journal_boundary or real_kills)"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Never with --clean, which empties .cache, where the tests' programs are too.
docs: $(VENV)/.docs
	$(BIN)/zensical build --strict
	@echo "To read and search it, run: $(BIN)/zensical serve"

soak: test-slow
	cd tests && $(abspath $(BIN))/python -m promises.soak

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/growth.py

cluster: $(VENV)/.dev
	$(BIN)/python scripts/cluster.py

$(BIN)/uv:
	@echo "Making a virtual environment in $(VENV)." >&2
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Retinue needs Python 3.11 or later: set PYTHON=.")'
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) -e . && touch $@

$(VENV)/.local: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Retinue and llama.cpp (about 150 MB). The first run then downloads SmolLM3-3B: 1.9 GB, or" >&2
	@echo "6.2 GB if it has to be converted. To use a hosted model instead, set RETINUE_MODEL=provider:model." >&2
	@$(INSTALL) -e ".[local]" && touch $@

$(VENV)/.docs: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) mkdocstrings-python zensical && touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Retinue, its extras and its test tools." >&2
	@$(INSTALL) -e ".[dev]" && touch $@
