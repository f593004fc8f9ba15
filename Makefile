PYTHON ?= python3
TORCH ?= torch==2.13.0
# Linux's default torch brings several GB of CUDA. Where there is no GPU, try the CPU build first.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin
REPORT := $(wildcard nbs/study/0*.ipynb) nbs/index.ipynb nbs/_readme.ipynb $(wildcard nbs/guide/*benchmarks.ipynb) nbs/datasets.ipynb nbs/guide/batches.ipynb nbs/guide/monitoring.ipynb nbs/guide/speed.ipynb nbs/reference/results.ipynb

.PHONY: run test docs export reference report gpu-check quarto

run: .venv/installed
	$(BIN)/shift140 demo

# Notebooks and test files run side by side, so each gets one core.
test: export OMP_NUM_THREADS = 1
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	SHIFT140_DATA=example $(BIN)/nbdev_test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

docs: quarto .venv/installed-dev
	$(BIN)/nbdev_docs
	@echo "Open _docs/index.html"

# After editing a notebook.
export: .venv/installed-dev
	$(BIN)/ruff format nbs
	$(BIN)/nbdev_clean
	$(BIN)/nbdev_export

# After a public docstring, an option, a flag or a result changes: runs the reference's examples and writes its pages.
reference: .venv/installed-dev
	$(BIN)/python nbs/reference/_build.py

# After results/ changes: refreshes the report's outputs, claims.csv, and the README's figures and findings.
report: .venv/installed-dev
	SHIFT140_QUIET=1 HF_HUB_DISABLE_PROGRESS_BARS=1 PYTHONWARNINGS="ignore:IProgress not found" $(BIN)/jupyter execute --inplace $(REPORT)
	$(BIN)/python benchmarks/readme.py
	$(BIN)/nbdev_clean

# Compares a GPU's results with the CPU's, and times it. It installs nothing, so that it works with no network:
# it takes .venv if `make run` has made one, and otherwise a Python in which the package is installed.
gpu-check:
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tests/gpu_check.py $(ARGS)

# Without this check, nbdev would try to install Quarto with sudo.
quarto:
	@command -v quarto >/dev/null || { \
	  echo "make docs needs Quarto on PATH. Get it from https://quarto.org/docs/get-started/,"; \
	  echo "or run 'conda install -c conda-forge quarto' and activate that environment."; exit 1; }

.venv/torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
	  $(BIN)/pip install --quiet --no-deps --retries 0 --timeout 10 --index-url $(TORCH_CPU_INDEX) "$(TORCH)" 2>/dev/null \
	    || echo "PyTorch's CPU builds cannot be reached; taking the torch that pip finds."; fi
	$(BIN)/pip install --quiet "$(TORCH)"
	@touch $@

.venv/installed: .venv/torch settings.ini setup.py
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/torch settings.ini setup.py
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@ .venv/installed
