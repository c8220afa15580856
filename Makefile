# Each target sets up what it needs, in .venv/cuda.
PYTHON ?= python3
VENV := .venv/cuda
READY := $(VENV)/.ready
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
CXX_FILES = $(shell find csrc cpp_tests -name '*.cpp' -o -name '*.h')

.PHONY: demo test cpp-test python-test lint format
.NOTPARALLEL:

demo: $(READY)
	$(VENV)/bin/pgsim demo

test: lint cpp-test python-test

cpp-test: $(READY)
	$(VENV)/bin/cmake -S . -B build/cuda -G Ninja -DPGSIM_WERROR=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
	$(VENV)/bin/cmake --build build/cuda -j $$(nproc)
	$(VENV)/bin/ctest --test-dir build/cuda -j 2 --output-on-failure --no-tests=error

python-test: $(READY)
	$(VENV)/bin/pgsim build
	$(VENV)/bin/python -m pytest tests -n 2 --dist loadfile

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/mypy

format: $(READY)
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/clang-format -i $(CXX_FILES)

$(READY): pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --editable '.[cuda,test,lint]'
	touch $@
