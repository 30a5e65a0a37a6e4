# A thin front for CMake and scripts/. `make help` lists the targets.

BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
PREFIX ?= /usr/local
# Passed on to cmake, pytest and the scripts in bench/.
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?= --write
# For test-interop: the frameworks to test against, and Pythons that already have them.
FRAMEWORKS ?= torch paddle mindspore package
# bench-export uses the first too, and needs onnxscript in it.
TORCH_PYTHON ?=
PADDLE_PYTHON ?=
MINDSPORE_PYTHON ?=
PACKAGE_PYTHON ?=
# For fuzz: the targets, by default all, and the seconds for each.
FUZZ_TARGETS ?=
FUZZ_SECONDS ?= 300

export PYTHON TORCH_PYTHON PADDLE_PYTHON MINDSPORE_PYTHON PACKAGE_PYTHON
configure = cmake -S . -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
run_ctest = ctest --output-on-failure --no-tests=error --parallel $$(nproc)
# A file's tests stay in one process, since they share its fixtures.
run_pytest = $(VENV)/bin/python -m pytest $$($(VENV)/bin/python -c 'import xdist' 2>/dev/null && \
	echo --numprocesses=auto --maxprocesses=8 --dist=loadfile)

.PHONY: all demo test lint sanitize bench test-interop test-neon test-avx512 clean help test-tools
.PHONY: bench-startup bench-export bench-tools lint-tools python-tools gpu-bundle bench-scale tsan fuzz
.PHONY: install uninstall deb surface test-package test-docs package-tools
# Ninja already uses every core, and two package installations cannot run at once.
.NOTPARALLEL:

all: ## build the library, the examples and build/netkiln
	@scripts/install-packages.sh build
	@$(configure) -B $(BUILD)
	@cmake --build $(BUILD)

demo: all ## download ResNet-18, export and verify it, and classify a photo
	@$(MAKE) --no-print-directory test-tools || \
		echo "The tools for the tests could not be set up; the demo does not need them." >&2
	@scripts/demo.sh $(BUILD)

# DESTDIR, if set, goes before every path. CMake's list of files is copied, since CPack rewrites it.
install: ## install the command, libraries, headers and manual under PREFIX
	@scripts/install-packages.sh build
	@$(configure) -B $(BUILD) -DCMAKE_INSTALL_PREFIX="$(PREFIX)"
	@cmake --build $(BUILD) --target netkiln_installed
	DESTDIR="$(DESTDIR)" cmake --install $(BUILD)
	@sed 's|^|$(DESTDIR)|' $(BUILD)/install_manifest.txt >$(BUILD)/installed.txt
	@if [ -z "$(DESTDIR)" ] && [ -w /etc/ld.so.cache ]; then PATH=$$PATH:/sbin ldconfig; fi

uninstall: ## remove the files of the latest `make install`
	xargs -a $(BUILD)/installed.txt -d '\n' rm -f --

deb: ## make a Debian package in build/
	@scripts/install-packages.sh build deb
	@$(configure) -B $(BUILD)
	@scripts/make-deb.sh $(BUILD)

test-tools:
	@scripts/install-packages.sh build test python
	@scripts/make-venv.sh $(VENV) test data

test: test-tools ## run the C and Python tests; needs no model hub
	@$(configure) -B $(BUILD) -DKILN_BUILD_TESTS=ON
	@cmake --build $(BUILD)
	cd $(BUILD) && $(run_ctest)
	KILN_BUILD=$(BUILD) $(run_pytest) $(PYTEST_FLAGS)

package-tools: test-tools
	@scripts/install-packages.sh deb consumers

# The tests need a tree that can be moved, which one for the prefix /usr is not.
test-package: package-tools deb ## check the installed files, the .deb, the public surface and the docs
	@$(configure) -B $(BUILD) -DKILN_BUILD_TESTS=ON -DCMAKE_INSTALL_PREFIX=/usr/local
	@cmake --build $(BUILD)
	KILN_BUILD=$(BUILD) $(run_pytest) tests/package $(PYTEST_FLAGS)

test-docs: test-tools ## run the examples in the README and docs/, and check their links
	@$(configure) -B $(BUILD) -DCMAKE_INSTALL_PREFIX=/usr/local
	@cmake --build $(BUILD)
	KILN_BUILD=$(BUILD) $(run_pytest) tests/package/test_docs_*.py $(PYTEST_FLAGS)

surface: test-tools all ## record additions to the public surface in packaging/surface.txt
	$(VENV)/bin/python scripts/check_surface.py $(BUILD) --record

lint-tools:
	@scripts/install-packages.sh build test python lint
	@scripts/make-venv.sh $(VENV) test lint

lint: lint-tools ## check formatting, static analysis, types and the order of the folders
	@$(configure) -B $(BUILD) -DKILN_BUILD_TESTS=ON
	@scripts/lint.sh $(BUILD) $(VENV)

# Python cannot load a sanitized library, so the tests that do so are left to `make test`.
sanitize: test-tools ## run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
	@$(configure) -B $(BUILD)-asan -DKILN_BUILD_TESTS=ON -DKILN_SANITIZE=address,undefined
	@cmake --build $(BUILD)-asan
	cd $(BUILD)-asan && $(run_ctest)
	KILN_BUILD=$(BUILD)-asan $(run_pytest) -m "not library" \
		$$(sed '/^#/d; s|^|--deselect=tests/python/|' scripts/unsanitized.txt) $(PYTEST_FLAGS)

tsan: ## run the pool, and eight threads on one plan, under ThreadSanitizer
	@scripts/install-packages.sh build test
	@$(configure) -B $(BUILD)-tsan -DKILN_BUILD_TESTS=ON -DKILN_SANITIZE=thread
	@cmake --build $(BUILD)-tsan --target test_pool test_threads
	@tests/faults/tsan.sh $(BUILD)-tsan

fuzz: test-tools ## fuzz each parser with libFuzzer, under ASan and UBSan
	@scripts/install-packages.sh fuzz
	@scripts/fuzz.sh $(BUILD)-fuzz $(VENV)/bin/python $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test-neon: ## run the NEON kernels under qemu; on an Arm machine, the AVX2 ones
	@scripts/test-cross.sh $(BUILD)-cross $(CMAKE_FLAGS)

test-avx512: ## run the AVX-512 kernels on a processor that Bochs emulates
	@scripts/install-packages.sh build test avx512
	@$(configure) -B $(BUILD) -DKILN_BUILD_TESTS=ON
	@cmake --build $(BUILD) --target test_kernels test_random_graphs
	@scripts/test-avx512.sh $(BUILD)

bench-tools:
	@scripts/install-packages.sh python
	@scripts/make-venv.sh $(VENV) bench

# ncnn and MNN need only NumPy here, and the dependencies that pnnx declares include torch with CUDA.
bench: all bench-tools ## time netkiln beside OpenVINO, ONNX Runtime, ncnn and MNN
	@for peer in ncnn mnn; do \
		PIP_NO_DEPS=1 PIP_ONLY_BINARY=:all: scripts/make-venv.sh $(VENV) bench-$$peer || \
			echo "$$peer could not be installed; the report will say so." >&2; \
	done
	$(VENV)/bin/python bench/run.py --build $(BUILD) $(BENCH_FLAGS)

bench-startup: all bench-tools ## compare the time to the first result, and memory
	$(VENV)/bin/python bench/startup.py --build $(BUILD) $(BENCH_FLAGS)

bench-export: all ## compare an export with torch.onnx.export; set TORCH_PYTHON
	$(PYTHON) bench/export.py --build $(BUILD) --torch-python "$(TORCH_PYTHON)" $(BENCH_FLAGS)

bench-scale: all ## measure graphs of 100,000 nodes and a 5 GB checkpoint; needs 11 GB of disk
	$(PYTHON) bench/scale.py --build $(BUILD) $(BENCH_FLAGS)

python-tools:
	@scripts/install-packages.sh python

test-interop: python-tools all ## compare with PyTorch, Paddle and MindSpore; needs the model hub
	KILN_BUILD=$(BUILD) scripts/test-interop.sh $(VENV) "$(FRAMEWORKS)" $(PYTEST_FLAGS)

gpu-bundle: test-tools ## make build/gpu-bundle, which checks and times netkiln on a GPU machine
	@$(configure) -B $(BUILD) -DKILN_BUILD_TESTS=ON -DKILN_CUDA=ON
	@cmake --build $(BUILD) --target netkiln netkiln_cli check_gpu
	@scripts/gpu-bundle.sh $(BUILD) $(VENV)/bin/python

clean: ## remove what was built; keep the Python environments and downloaded models
	rm -rf -- "$(BUILD)" "$(BUILD)-asan" "$(BUILD)-tsan" "$(BUILD)-fuzz" "$(BUILD)-cross"
	rm -rf .mypy_cache .pytest_cache .ruff_cache

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-14s%s\n", $$1, $$2 }' Makefile
