# Every target installs what it lacks: Debian packages, and Python environments outside the checkout.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/muster
JOBS ?= $(shell nproc)
BUILD := cmake --build --preset release --parallel $(JOBS)
PYTEST := PYTHONDONTWRITEBYTECODE=1 MUSTER=$(CURDIR)/build/muster
# TFF's environment comes without bytecode, and every program would compile TensorFlow's sources again.
TFF_PYTHON := PYTHONPYCACHEPREFIX=$(CACHE)/bytecode MUSTER=$(CURDIR)/build/muster scripts/loopback_only.sh $(CACHE)/tff/bin/python
WITH_PACKAGE := PYTHONPYCACHEPREFIX=$(CACHE)/bytecode PYTHONPATH=$(CURDIR)/python MUSTER=$(CURDIR)/build/muster

.PHONY: run build module wheel deb docs test test-tff test-torch test-torch-quick test-tff-quick record-tff test-system test-asan test-tsan soak fuzz bench bench-peers bench-papers bench-python bench-torch bench-published bench-secure bench-tff lint clean configure configure-module build-all build-asan dev-tools tff torch

run: build
	build/muster train $(ARGS)

build: configure
	$(BUILD) --target muster

# The Python package's native module, in python/muster/.
module: configure-module
	$(BUILD) --target muster_python

# Packs the existing build.
wheel: build module
	scripts/pack_wheel.sh dist

deb: build
	cpack --config build/CPackConfig.cmake -B build/packages

# The manual as a web site, in build/site/.
docs:
	@scripts/install_packages.sh python3-venv
	@scripts/install_python.sh $(CACHE)/docs requirements-docs.txt
	NO_MKDOCS_2_WARNING=1 $(CACHE)/docs/bin/python -B -m mkdocs build

test: build-all dev-tools
	$(PYTEST) $(CACHE)/dev/bin/python -m pytest -q tests/python tests/conformance
	ctest --preset release --parallel $(JOBS)

# Real PyTorch against muster.torch, in the newest release that it supports and in the oldest.
test-torch: build module torch
	$(WITH_PACKAGE) $(CACHE)/torch/bin/python -m pytest -q tests/torch
	@scripts/install_python.sh $(CACHE)/torch-oldest tests/torch/requirements.txt tests/torch/oldest.txt
	$(WITH_PACKAGE) $(CACHE)/torch-oldest/bin/python -m pytest -q tests/torch

# A few minutes of those, in the newest.
test-torch-quick: build module torch
	$(WITH_PACKAGE) $(CACHE)/torch/bin/python -m pytest -q tests/torch -m quick

# Real TFF and TensorFlow against our worker, and our computations on TFF's.
test-tff: build-all tff
	$(TFF_PYTHON) -m pytest -q tests/tff

# A few minutes of those: live TFF programs, each of another kind.
test-tff-quick: build module tff
	$(TFF_PYTHON) -m pytest -q tests/tff/test_programs.py -m quick

# Writes tests/tff/recorded/ again, from TFF's own worker. ARGS may name programs.
record-tff: tff
	$(TFF_PYTHON) tests/tff/record_results.py $(ARGS)

# Stress, pools across network namespaces and on Ray, and the manifests. Needs root.
test-system: build-all dev-tools
	scripts/install_packages.sh iproute2 qemu-user vde-switch vde-wirefilter
	scripts/install_python.sh $(CACHE)/ray tests/system/ray_requirements.txt
	scripts/install_operator_tools.sh $(CACHE)/operator
	$(PYTEST) $(CACHE)/dev/bin/python -m pytest -q tests/system tests/python/limits_at_defaults.py

# The tests of `make test` under the sanitizers. The first also prints their line coverage.
test-asan: build-asan module
	scripts/sanitize.sh asan
	scripts/coverage.py

test-tsan: module
	@test -f build-tsan/build.ninja || cmake --preset tsan
	cmake --build --preset tsan --parallel $(JOBS)
	scripts/sanitize.sh tsan

# Twenty minutes of mixed traffic and faults on a pool.
soak: build module
	$(PYTEST) $(CACHE)/dev/bin/python tests/system/soak.py $(ARGS)

# ARGS may name targets, and FUZZ_SECONDS gives the time for each.
fuzz: build-asan
	scripts/fuzz.sh $(ARGS)

bench: build-all module dev-tools
	python3 -B benchmarks/training.py $(ARGS)
	build/benchmarks/pool/pool_benchmark
	build/benchmarks/remote/remote_benchmark
	build/benchmarks/scaling/scaling_benchmark
	build/benchmarks/serving/serving_benchmark
	PYTHONPATH=python $(CACHE)/dev/bin/python -B benchmarks/python_server.py

# Installs six other simulators (about 10 GB), and times them beside `muster train`.
bench-peers: build
	scripts/install_packages.sh iproute2
	@scripts/install_python.sh $(CACHE)/bench benchmarks/requirements.txt /dev/null
	$(CACHE)/bench/bin/python -B benchmarks/compare_peers.py $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-papers)

# The literature's models through `muster.torch`, beside hand-written PyTorch.
bench-papers: build module torch
	$(BUILD) --target peak_benchmark
	$(WITH_PACKAGE) $(CACHE)/torch/bin/python benchmarks/compare_papers.py $(ARGS)

# An unchanged TFF program, under `python -m muster.tff` and as it is.
bench-python: build module
	scripts/install_packages.sh iproute2
	@scripts/install_python.sh $(CACHE)/bench benchmarks/requirements.txt /dev/null
	$(CACHE)/bench/bin/python -B benchmarks/compare_contexts.py $(ARGS)

# The standard models as PyTorch modules, beside `muster train`.
bench-torch: build module torch
	$(WITH_PACKAGE) $(CACHE)/torch/bin/python benchmarks/torch_modules.py $(ARGS)

# The accuracies of NIID-Bench, in about an hour.
bench-published: module torch
	$(WITH_PACKAGE) $(CACHE)/torch/bin/python benchmarks/published_results.py $(ARGS)

# What secure aggregation costs a site, beside Flower's SecAgg+.
bench-secure: configure
	$(BUILD) --target secure_benchmark
	scripts/install_packages.sh iproute2
	@scripts/install_python.sh $(CACHE)/flower benchmarks/secure/requirements.txt /dev/null
	scripts/loopback_only.sh $(CACHE)/flower/bin/python -B benchmarks/secure_aggregation.py $(ARGS)

# Our worker beside TFF's, on rounds that TFF recorded.
bench-tff: build tff
	scripts/loopback_only.sh $(CACHE)/tff/bin/python -B benchmarks/compare_workers.py $(ARGS)
	scripts/loopback_only.sh $(CACHE)/tff/bin/python -B benchmarks/cluster.py

lint: build-all dev-tools
	scripts/install_packages.sh clang-format-19 clang-tidy-19 git
	scripts/lint.sh

clean:
	rm -rf build build-debug build-asan build-tsan python/muster/_core.*.so

configure:
	@scripts/install_packages.sh $$(cat scripts/packages.txt)
	@test -f build/build.ninja || cmake --preset release

configure-module: dev-tools
	@grep -qxF 'MUSTER_PYTHON:FILEPATH=$(CACHE)/dev/bin/python' build/CMakeCache.txt || cmake --preset release -DMUSTER_PYTHON=$(CACHE)/dev/bin/python

build-all: configure-module
	$(BUILD)

build-asan: configure
	@scripts/install_packages.sh clang-19 libclang-rt-19-dev llvm-19
	@test -f build-asan/build.ninja || cmake --preset asan
	cmake --build --preset asan --parallel $(JOBS)

dev-tools: configure
	@scripts/install_python.sh $(CACHE)/dev requirements-dev.txt

tff: configure
	@scripts/install_packages.sh iproute2
	@scripts/install_python.sh $(CACHE)/tff tests/tff/requirements.txt tests/tff/overrides.txt

torch: configure
	@scripts/install_python.sh $(CACHE)/torch tests/torch/requirements.txt tests/torch/newest.txt
