PYTHON ?= python3
BIN := .venv/bin
# Another build of torch than PyPI's, as in TORCH_BUILD=cu126 for a driver older than 580.
TORCH_BUILD ?=

.PHONY: install demo test test-system test-wheel evidence lint docs

install: .venv/installed
ifneq ($(TORCH_BUILD),)
.PHONY: .venv/installed
endif

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_BUILD),)
	$(BIN)/pip install --quiet --index-url https://download.pytorch.org/whl/$(TORCH_BUILD) \
		"$$(grep '^torch==' constraints.txt)+$(TORCH_BUILD)"
endif
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test,lint,docs]'
	touch $@

demo: install
	$(BIN)/python -m hpc.submit demo --local
	$(BIN)/python -m fss.report demo

PYTEST := $(BIN)/python -m pytest
# Triton reads the variable when it loads, so its kernels' tests have a run of their own.
PYTEST_TRITON := TRITON_INTERPRET=1 $(PYTEST) -n 3 --maxschedchunk 1 tests/model/triton_kernels
CALIBRATE := $(BIN)/python -m fss.calibrate --samples 50
OF_COLLAPSES := --samples 200 --replicates 10
OF_SLOPES := --replicates 100 --rule resamples=200

# Tests that share a costly fixture stand in one file, so each file stays on one worker.
test: install
	$(PYTEST) -n 2 --dist loadfile -m "not system and not evidence"

# Many of these tests only wait for Slurm, so there are more workers than cores.
test-system: install
	$(PYTEST) -n 4 --dist worksteal -m system
	$(PYTEST_TRITON) -m "not evidence"

evidence: install
	$(PYTEST) -n 2 --dist worksteal -m evidence
	$(PYTEST_TRITON) -m evidence
	$(CALIBRATE) --out results/evidence --transitions --replicates 100
	$(CALIBRATE) --out results/evidence/held-out --transitions --held-out --replicates 100
	$(CALIBRATE) --out results/evidence --collapses $(OF_COLLAPSES)
	$(CALIBRATE) --out results/evidence/held-out --collapses --held-out $(OF_COLLAPSES)
	$(CALIBRATE) --out results/evidence --thresholds $(OF_SLOPES)
	$(CALIBRATE) --out results/evidence/held-out --thresholds --held-out $(OF_SLOPES)
	$(CALIBRATE) --out results/evidence --campaigns --samples 20 --replicates 60 \
		--rule resamples=100 --systems "keeps its width" "keeps narrowing"

test-wheel: install
	tests/installed_wheel.sh $(BIN)/python

# Every page is read afresh, because Sphinx repeats no warning for a page that it has cached.
docs: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "The manual starts at build/docs/index.html"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
