PYTHON ?= python3
BIN := .venv/bin
# Another build of torch than PyPI's, as in TORCH_BUILD=cu126 for a driver older than 580.
TORCH_BUILD ?=

.PHONY: install demo test test-slow test-triton test-wheel lint docs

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

# Tests that share a costly fixture stand in one file, so each file stays on one worker.
test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

# Many of these tests only wait for Slurm, so there are more workers than cores.
test-slow: install
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -m slow

test-triton: install
	TRITON_INTERPRET=1 $(BIN)/python -m pytest --numprocesses 3 --maxschedchunk 1 \
		tests/model/triton_kernels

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
