PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
# Compiling every installed module takes minutes, so Python compiles and caches only those that are imported.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := -m pip install --quiet --no-compile --constraint constraints.txt
INSTALL := $(BIN)/python $(PIP_INSTALL)
GENSIM_PYTHON := PYTHONPATH=$(CURDIR)/src .venv-gensim/bin/python

.PHONY: install install-gensim demo test test-gensim lint

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/tercet: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --editable .
	$(BIN)/python -c 'import tercet.chat.train.finetune, tercet.thinking.train.thinker'
	touch $@

.venv/installed: .venv/tercet
	$(INSTALL) --editable '.[dev]'
	touch $@

# gensim, the peer of the word vectors, has no wheel for a Python after 3.13, so it has an environment of its own.
install-gensim: .venv-gensim/installed

.venv-gensim/installed: pyproject.toml constraints.txt
	test -x $(@D)/bin/python || micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.13 pip
	$(@D)/bin/python $(PIP_INSTALL) --only-binary gensim --group gensim-tests
	touch $@

demo: .venv/tercet
	$(BIN)/tercet demo

# Two workers of one thread each, since the tests' models are too small to keep two threads busy.
test: install
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-gensim: install-gensim
	$(GENSIM_PYTHON) -m pytest -q tests/gensim

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

include benchmarks/targets.mk
