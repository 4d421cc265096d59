# Pass options to a run with ARGS, as in: make run ARGS="--total-steps 4"
BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
WEED := $(or $(shell command -v weed),.tools/seaweedfs/bin/weed)
CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Without bytecode, each of a run's dozen processes may compile torch anew.
PIP_INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode \
	--constraint constraints/pinned.txt --override constraints/overrides.txt --editable
# Our own package is installed in place, and so is compiled only as it is imported.
unexport PYTHONDONTWRITEBYTECODE
SIDE_BY_SIDE := --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: run up install install-alfworld install-flash-attn test test-quick test-slow test-faults test-bisect benchmarks lint constraints chromium

run: install
	$(BIN)/trinity-ops run countdown --profile cpu $(ARGS)

up: install
	$(BIN)/trinity-ops up --profile cpu $(ARGS)

install: .venv/installed

# Apart, because it compiles a planner.
install-alfworld: .venv/installed-alfworld

# For training on GPUs. Compiling needs nvcc, and about 10 GB of memory for each job.
install-flash-attn: install
	$(UV) pip install --python $(BIN)/python ninja packaging setuptools wheel
	MAX_JOBS=$${MAX_JOBS:-4} PATH="$(CURDIR)/$(BIN):$$PATH" \
		$(UV) pip install --python $(BIN)/python --no-deps --no-build-isolation flash-attn==2.8.3

test: install-alfworld $(WEED) chromium
	$(BIN)/pytest $(SIDE_BY_SIDE) $(ARGS)

test-quick: install
	$(BIN)/pytest $(SIDE_BY_SIDE) -m "not stack and not lengthy and not slow and not faults" $(ARGS)

test-slow: install-alfworld $(WEED) chromium
	$(BIN)/pytest -m slow -k "not end_to_end and not breaks_learning" $(ARGS)

test-faults: install $(WEED) .tools/deployment/bin/postgres
	$(BIN)/pytest -m faults -v $(ARGS)

test-bisect: install
	$(BIN)/pytest -m slow -k breaks_learning -s $(ARGS)

benchmarks: install-alfworld
	$(BIN)/pytest -m slow -k end_to_end -v $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --override constraints/overrides.txt --quiet --no-annotate \
		--python-version 3.11 --custom-compile-command "make constraints" --output-file constraints/pinned.txt

# The browser tests drive Airflow's UI.
chromium:
	@command -v chromium || command -v google-chrome || { \
		command -v apt-get || { echo "The tests need Chromium. Install it, and put it on PATH."; exit 1; }; \
		$(SUDO) apt-get update --quiet && $(SUDO) apt-get install --yes --quiet --no-install-recommends chromium; }

# The secrets of docker-compose.yaml. Made once, because the database keeps its first password.
.env:
	umask 077 && python3 deploy/make_env.py > $@

.venv/installed: pyproject.toml constraints/pinned.txt constraints/overrides.txt | $(UV)
	$(UV) venv --allow-existing --python 3.11 .venv
	$(PIP_INSTALL) ".[cluster,dev]"
	touch $@

.venv/installed-alfworld: .venv/installed
	$(PIP_INSTALL) ".[cluster,dev,alfworld]"
	touch $@

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

.tools/seaweedfs/bin/weed:
	$(if $(CONDA),,$(error The tests need SeaweedFS: put `weed` on PATH, or install micromamba so that it can be fetched))
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.tools/seaweedfs" --override-channels --channel conda-forge seaweedfs=4.18

.tools/deployment/bin/postgres:
	$(if $(CONDA),,$(error These tests need micromamba, to fetch PostgreSQL and docker-compose))
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.tools/deployment" --override-channels --channel conda-forge postgresql=17.10 docker-compose
