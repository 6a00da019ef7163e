# Every target sets up what it needs in .venv: the Python that .python-version names, and the versions in constraints.txt.
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
ENVIRONMENT := $(VENV)/.python-$(PYTHON_VERSION)
# uv finds that Python, or downloads it. A machine without uv gets one in .venv-uv.
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)
NEW_VENV := $(UV) venv --quiet --clear --python $(PYTHON_VERSION)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --only-binary :all: --constraint constraints.txt pip
NOT_INSTALLED := { echo "Cannot install the libraries: check the package index, and that it has wheels for this machine." >&2; exit 1; }

.PHONY: demo install test test-packaging lint lock peers

demo: $(VENV)/.train
	$(BIN)/milkwatch demo

install: $(VENV)/.train

test: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-packaging: $(VENV)/.dev
	$(BIN)/pytest -m packaging tests/test_packaging.py

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the present pins where it can. `make lock LOCK=--upgrade` moves them all.
lock: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version $(PYTHON_VERSION) --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file constraints.txt $(LOCK)

# The benchmarks' peers, in an environment of their own: one of them is copyleft.
peers: | $(UV)
	$(NEW_VENV) .venv-peers
	$(UV) pip install --quiet --python .venv-peers nirs4all-aom==0.10.4 spectoprep==1.0.4

$(VENV)/.train: pyproject.toml constraints.txt $(ENVIRONMENT) | $(UV)
	@echo "Installing milkwatch in $(VENV)"
	@$(INSTALL) --editable ".[train]" || $(NOT_INSTALLED)
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt $(ENVIRONMENT) | $(UV)
	@echo "Installing milkwatch and its test tools in $(VENV)"
	@$(INSTALL) --editable ".[train,dev]" || $(NOT_INSTALLED)
	@touch $@ $(VENV)/.train

# The environment is made again if its interpreter has gone.
$(BIN)/python:

$(ENVIRONMENT): $(BIN)/python | $(UV)
	@$(NEW_VENV) $(VENV) || { echo "Install Python $(PYTHON_VERSION): uv found none, and could not download it." >&2; exit 1; }
	@touch $@

# From /, since pyenv's python3 obeys .python-version, and fails here if that version is missing.
.venv-uv/bin/uv:
	@(cd / && python3 -m venv --clear "$(CURDIR)/.venv-uv" && "$(CURDIR)/.venv-uv/bin/python" -m pip install --only-binary :all: uv) \
		>/dev/null 2>&1 || { echo "Install uv, or else python3 with venv and a package index (Debian: apt install python3-venv)." >&2; exit 1; }
