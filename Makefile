PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

DEMO ?= outputs/demo
SIZE ?= small
FORM ?= quick

.PHONY: install demo test lint docs bench gpu-check paper slurm

install: .venv/.installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[timm]'
	touch $@

# The peers after --no-deps pin old packages that their attacks do not use.
.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps torchattacks
	touch $@ .venv/.installed

.venv/.bench: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/pip install --quiet --no-deps torchattacks adv-lib pyautoattack chop-pytorch
	touch $@

.venv/.docs: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[docs]'
	touch $@

# In both sweeps the longest job comes first.
demo: install
	$(BIN)/tracenorm-train -m hydra/launcher=joblib defense=madry,menet,standard trainer.max_epochs=4 \
		hydra.sweep.dir=$(DEMO)/models
	$(BIN)/tracenorm-attack -m hydra/launcher=joblib samples=100 hydra.sweep.dir=$(DEMO)/attacks \
		'threats={linf:0.3,nuclear:3}' attack=fwnucl attack.eps=3 \
		checkpoint=$(DEMO)/models/1,$(DEMO)/models/0,$(DEMO)/models/2

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.docs
	$(BIN)/python scripts/reference.py
	$(BIN)/mkdocs build

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(FORM) $(ROWS)

# It installs nothing, so that it runs beside whichever torch suits the card.
gpu-check:
	PYTHONPATH=src $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check

paper: install
	$(BIN)/python -m paper $(SIZE) $(DATA)

slurm: install
	scripts/slurm.sh
