# Each target sets up what it needs. torch_npu refuses the CUDA build of torch, so each vendor has an
# environment of its own under .venv.
PYTHON ?= python3
DEVICES := cuda npu
VENV := .venv/cuda
READY := $(VENV)/.ready
CXX_FILES = $(shell find csrc cpp_tests -name '*.cpp' -o -name '*.h')
PIP_FLAGS ?=
TESTS := tests
CPU_WHEELS := https://download.pytorch.org/whl/cpu

.PHONY: demo demo-npu test test-slow test-newest test-legacy stacks library-races cpp-test python-test build-cpu lint format

# Makes some targets, and says how long they took.
STAGE = @began=$$(date +%s); $(MAKE) --no-print-directory $(1) && \
	echo "stage: $$(($$(date +%s) - began)) s for $(1)"

demo: $(READY)
	$(VENV)/bin/pgsim demo

demo-npu: .venv/npu/.ready
	.venv/npu/bin/pgsim demo

# One environment's parts compile while the next one's wheels install. No two installs may overlap,
# as each writes to the checkout. pytest keeps two cores busy by itself.
test:
	$(call STAGE,.venv/npu/.ready)
	$(call STAGE,-j 2 cpp-test-npu $(READY))
	$(call STAGE,-j 2 cpp-test-cuda .venv/newest/.ready)
	$(call STAGE,-j 2 cpp-test-newest lint build-cpu)
	$(call STAGE,python-test-cuda)
	$(call STAGE,python-test-npu)
	$(call STAGE,python-test-newest TESTS=tests/newest)

cpp-test: $(DEVICES:%=cpp-test-%)
python-test: $(DEVICES:%=python-test-%)

build-cpu: $(READY)
	$(VENV)/bin/pgsim build --device cpu

# The core is the same for all, so its tests run once.
cpp-test-%: .venv/%/.ready
	PATH="$(CURDIR)/.venv/$*/bin:$$PATH" cmake -S . -B build/$* -G Ninja -DPGSIM_WERROR=ON \
		-DPython_EXECUTABLE="$(CURDIR)/.venv/$*/bin/python" \
		-DPGSIM_CORE_TESTS=$(if $(filter cuda,$*),ON,OFF)
	.venv/$*/bin/cmake --build build/$* -j $$(nproc)
	.venv/$*/bin/ctest --test-dir build/$* -j 2 --output-on-failure --no-tests=error
	.venv/$*/bin/python tests/share_build.py build/$*/lib

python-test-cuda: build-cpu
python-test-%: .venv/%/.ready
	.venv/$*/bin/pgsim build
	.venv/$*/bin/python -m pytest $(TESTS) --device $* -n 2 --dist worksteal --durations=10

test-slow: $(READY) .venv/npu/.ready
	$(VENV)/bin/pip install $(PIP_FLAGS) --editable '.[test-slow]'
	$(VENV)/bin/python -m pytest tests --device cuda -m slow
	.venv/npu/bin/python -m pytest tests --device npu -m slow

test-newest: cpp-test-newest python-test-newest

test-legacy: .venv/legacy/.ready
	TORCH_DIST_USE_NCCL2=0 .venv/legacy/bin/python -m pytest tests --device cuda -n 2 --dist worksteal

stacks: .venv/cuda-stacks/.ready .venv/newest-stacks/.ready .venv/npu-stacks/.ready
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" .venv/cuda-stacks/bin/python benchmarks/stacks.py
	.venv/newest-stacks/bin/python benchmarks/stacks.py
	.venv/npu-stacks/bin/python benchmarks/stacks.py

library-races: .venv/cuda-stacks/.ready
	.venv/cuda-stacks/bin/python benchmarks/library_races/run.py

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	@$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/python cmake/check_includes.py
	$(VENV)/bin/mypy

format: $(READY)
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	@$(VENV)/bin/clang-format -i $(CXX_FILES)

$(READY): pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install $(PIP_FLAGS) --editable '.[cuda-pinned,test,lint]'
	touch $@

.venv/newest/.ready .venv/legacy/.ready: .venv/%/.ready: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install $(PIP_FLAGS) --editable '.[cuda-$*,test]'
	touch $@

# It adds the libraries to a vendor's environment without changing that.
SITE_PACKAGES = -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
.venv/%-stacks/.ready: .venv/%/.ready $(wildcard examples/stacks/requirements*.txt)
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	echo "import site; site.addsitedir('$$(.venv/$*/bin/python $(SITE_PACKAGES))')" \
		> "$$($(@D)/bin/python $(SITE_PACKAGES))/vendor.pth"
	$(@D)/bin/pip install $(PIP_FLAGS) -r examples/stacks/requirements$(if $(filter cuda,$*),,-$*).txt
	touch $@

# PyPI's torch is a CUDA build. The CPU build comes from pip's own sources if they have it.
.venv/npu/.ready: pyproject.toml
	test -x .venv/npu/bin/pip || $(PYTHON) -m venv .venv/npu
	.venv/npu/bin/pip install $(PIP_FLAGS) torch==2.13.0+cpu 2>/dev/null || \
		.venv/npu/bin/pip install $(PIP_FLAGS) torch==2.13.0+cpu --index-url $(CPU_WHEELS)
	.venv/npu/bin/pip install $(PIP_FLAGS) --editable '.[npu,test]'
	touch $@
