# Any Python 3 with venv. It only installs uv, which finds or fetches that of .python-version.
PYTHON ?= python3
CORES ?= all
# For example `make install EXTRAS=deep`.
EXTRAS ?=

BIN := .venv/bin
UV := .uv/bin/uv
# Unlike pip, uv compiles no bytecode by default. Where Python may not cache it, every job would.
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python \
	--constraints envs/constraints.txt

.PHONY: install demo test lint constraints

install: .venv/installed
ifneq ($(EXTRAS),)
	$(INSTALL) --editable ".[$(EXTRAS)]"
endif

demo: install
	$(BIN)/snakemake --cores $(CORES) --quiet all
	@echo "Open results-demo/report.html in a browser."

test: install .venv/installed-dev
	$(BIN)/pytest -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pin the latest releases. PyTorch pins its own CUDA packages, which differ by platform.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --upgrade --quiet --no-header --no-annotate \
		--python-version $(shell cat .python-version) --output-file envs/constraints.txt
	sed -i -E '/^(cuda-|nvidia-|triton=)/d' envs/constraints.txt

# Outside the checkout, since pyenv's python3 fails on a .python-version that it has not installed.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml envs/constraints.txt | $(UV)
	$(INSTALL) pip --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@
