PYTHON ?= python3
CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(shell command -v nvcc))
CUTLASS_HOME ?=
NCCL_HOME ?=

MAKEFLAGS += --no-print-directory

.PHONY: tacho dist cuda sim gpu-kit witnesses test test-cpu test-programs test-cuda test-witnesses test-arm test-models mutants correct-runs lint bench clean cgo-flags configure fatbin

tacho:
	go build -buildvcs=auto -o bin/tacho ./cmd/tacho

# An archive of the program, with CUDA if there is a toolkit, and its manual.
dist: $(if $(CUDA_HOME),cuda,tacho)
	set -e; name=tacho-$$(bin/tacho --version | cut -d' ' -f2)-linux-$$(go env GOARCH)$(if $(CUDA_HOME),-cuda); \
	mkdir -p build; tar -czf build/$$name.tar.gz --owner=0 --group=0 --transform "s|^bin/||;s|^|$$name/|" \
		bin/tacho README.md CHANGELOG.md docs examples bench/peers/flashinfer bench/check/write_reference.py; \
	echo build/$$name.tar.gz

# CUDA. The program is linked against an empty libcuda.a, so that it starts without a driver.
# A toolkit keeps its headers in one of two places.
CUDA_GO = CGO_LDFLAGS='-L$(CURDIR)/build/empty' CGO_CFLAGS='-O2 -g -Wno-deprecated-declarations \
	-I$(CURDIR)/kernels/cuda/internal/driver/include -I$(CUDA_HOME)/include -I$(CUDA_HOME)/targets/$(shell uname -m)-linux/include'
BUILD = cmake --build build --parallel $(shell nproc) --target

# Go keeps one build of the C kernels for each value of these flags, so a script can save time by exporting them.
cgo-flags:
	@echo "$(CUDA_GO)"

configure:
	@test -x '$(CUDA_HOME)/bin/nvcc' || { echo 'no CUDA toolkit: set CUDA_HOME, or put nvcc on the path'; exit 1; }
	cmake -S . -B build --log-level=WARNING -DCUDA_HOME='$(CUDA_HOME)' -DCUTLASS_HOME='$(CUTLASS_HOME)' -DPYTHON='$(PYTHON)'
	@mkdir -p build/empty && ar rc build/empty/libcuda.a

fatbin: configure
	$(BUILD) fatbin

cuda: fatbin
	$(CUDA_GO) go build -tags cuda -buildvcs=auto -o bin/tacho ./cmd/tacho

sim: configure
	$(BUILD) sim

# Kernels of other people's compilers and libraries, which test the simulator.
CAN_WITNESS := $(and $(CUDA_HOME),$(CUTLASS_HOME),$(shell $(PYTHON) -m pip show -q triton 2>/dev/null && echo yes))
WITNESS = CUDA_HOME='$(CUDA_HOME)' CUTLASS_HOME='$(CUTLASS_HOME)' $(1) $(PYTHON) -B csrc/sim/witness/$(2).py
witnesses:
	$(call WITNESS,,build) build/witnesses

# Two programs embed the fatbin. This window is wide enough to keep it once.
XZ = xz -T1 --lzma2=preset=4,mf=hc4,depth=4,dict=64MiB
gpu-kit: fatbin $(if $(CAN_WITNESS),witnesses)
	$(BUILD) conformance
	rm -rf build/gpu-kit && mkdir build/gpu-kit
	$(CUDA_GO) go build -tags cuda -buildvcs=auto -ldflags=-s -o build/tacho ./cmd/tacho
	$(CUDA_GO) go test -tags cuda -c -ldflags=-s -o build/cuda.test ./kernels/cuda
	cp build/conformance/conformance.fatbin build/cuda-major build/gpu-kit && strip build/conformance/conformance
	tar -I '$(XZ)' -cf build/gpu-kit/programs.tar.xz -C build tacho cuda.test -C conformance conformance
	cp $(patsubst %,bench/kit/%.sh,run confine prepare stages table) bench/peers/torch_one_batch.py build/gpu-kit
	cp -r bench/peers/flashinfer build/gpu-kit
	tar -czf build/gpu-kit/models.tar.gz -C testdata models
	$(if $(CAN_WITNESS),tar -czf build/gpu-kit/witnesses.tar.gz -C $(CURDIR)/csrc/sim witness -C $(CURDIR)/build witnesses)

CROSS_CC = aarch64-linux-gnu-gcc
CAN_CROSS = $(and $(shell command -v $(CROSS_CC)),$(shell command -v qemu-aarch64))

# The CUDA tests are built in whatever time the others leave idle.
test:
	$(if $(CUDA_HOME),nice -n 19 $(MAKE) test-programs,true) & $(MAKE) test-cpu $(if $(CAN_CROSS),test-arm); status=$$?; wait $$! && exit $$status
	$(if $(CUDA_HOME),$(MAKE) test-cuda $(if $(CAN_WITNESS),test-witnesses))
	$(MAKE) mutants MUTANTS=0-8
	@test -n '$(CUDA_HOME)' || echo "not run here: CUDA on the simulator, which needs the toolkit (set CUDA_HOME)"
	@test -n '$(CAN_CROSS)' || echo "not run here: the NEON variants under emulation, which needs $(CROSS_CC) and qemu-aarch64"
	@test -n '$(CUTLASS_HOME)' || echo "not run here: the simulator's layouts against CuTe (set CUTLASS_HOME)"
	@test -n '$(CAN_WITNESS)' || echo "not run here: the simulator's witnesses, which need CUTLASS_HOME and Python's triton"
	@for package in triton apache-tvm-ffi flashinfer-python; do $(PYTHON) -m pip show -q $$package 2>/dev/null || echo "not run here: the kernel files that need Python's $$package"; done
	@test -n '$(NCCL_HOME)' || echo "not run here: our declarations of NCCL against its header and library (set NCCL_HOME)"
	@echo "not run here: the comparisons with transformers, which download gpt2, and the openai package (make test-models)"
	@test -n "$$TACHO_TOKENIZER_CORPUS" || echo "not run here: other people's tokenizers (set TACHO_TOKENIZER_CORPUS)"
	@for isa in avx2 avx512f avx512_bf16 avx512_vnni; do grep -qw $$isa /proc/cpuinfo || echo "not run here: the variants for $$isa, which this processor lacks"; done

test-cpu:
	go test -count=1 -timeout 30m ./...

# The Cortex-A53 lacks NEON's dot products.
ARM_TEST = GOARCH=arm64 CGO_ENABLED=1 CC=$(CROSS_CC) go test -count=1 -exec 'qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu $(1)'
test-arm:
	$(call ARM_TEST,neoverse-n1) -short -run 'EveryVariant|EveryCode|Int8' ./kernels/cpu
	$(call ARM_TEST,cortex-a53) -run Int8 ./kernels/cpu

test-programs: fatbin $(if $(CAN_WITNESS),witnesses)
	$(BUILD) conformance sim sim-tests

# The kit's own run covers sm_90a, with the warps in a shuffled order.
CUDA_TEST = cd kernels/cuda && CUDA_HOME='$(CUDA_HOME)' LD_LIBRARY_PATH=$(CURDIR)/build/sim $(1) ../../build/cuda.test -test.short -test.timeout 30m
test-cuda: gpu-kit test-programs
	ctest --test-dir build --output-on-failure --no-tests=error --label-exclude witnesses
	bench/kit/check-symbols.sh build/tacho '$(CUDA_HOME)'
	$(if $(NCCL_HOME),bench/kit/check-nccl.sh '$(NCCL_HOME)' '$(CUDA_HOME)')
	bench/kit/test.sh
	$(call CUDA_TEST) -test.run 'MachineCode|RealShapes|OnTheSimulator'
	$(call CUDA_TEST,TACHO_SIM_ARCH=80 TACHO_SIM_ORDER=backward) -test.skip 'MachineCode|RealShapes|FilesStartFromEveryVariant'
	$(CUDA_GO) go test -tags cuda -count=1 -timeout 30m -run CUDA ./cmd/tacho

ON_SIMULATOR = LD_LIBRARY_PATH=build/sim TACHO_SIM_COUNTS=build/witnessed.txt TACHO_SIM_ARCH=$(1)
test-witnesses: fatbin witnesses
	$(BUILD) sim sim-misreading
	rm -f build/witnessed.txt
	$(call WITNESS,$(call ON_SIMULATOR,90),run) build/witnesses
	$(call WITNESS,$(call ON_SIMULATOR,80),run) build/witnesses
	$(call WITNESS,,forms) build/witnessed.txt
	ctest --test-dir build --output-on-failure --no-tests=error --label-regex witnesses --parallel $(shell nproc)

# How far `tacho check` can be trusted, with the CUDA kernels too if there is a toolkit. The second downloads two models.
MUTANTS ?= 0-460
MEASURE = $(if $(CUDA_HOME),$(CUDA_GO) LD_LIBRARY_PATH=$(CURDIR)/build/sim go test -tags cuda,go test) -count=1 -timeout 0 -v \
	./bench/mutation -tacho $(CURDIR)/bin/tacho -devices 'cpu$(if $(CUDA_HOME), cuda)'
mutants: $(if $(CUDA_HOME),cuda sim,tacho)
	$(MEASURE) -run Mutants -mutants $(MUTANTS)

correct-runs: $(if $(CUDA_HOME),cuda sim,tacho)
	$(MEASURE) -run Correct -correct

# These two need the packages of .ci/requirements.txt; lint also needs golangci-lint, clang-format and shellcheck.
test-models:
	TACHO_TEST_PYTHON=$$(command -v $(PYTHON)) go test -count=1 -run 'Transformers|OpenAIPackage' ./cmd/tacho

# The cache names files by their paths, so checkouts cannot share one.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/build/lint-cache
lint: $(if $(CUDA_HOME),fatbin)
	golangci-lint run
	$(if $(CUDA_HOME),$(CUDA_GO) golangci-lint run --build-tags cuda ./kernels/cuda/... ./cmd/...)
	clang-format --dry-run --Werror $$(git ls-files '*.c' '*.h' '*.cc' '*.cu' '*.cuh')
	shellcheck --severity=warning .ci/run $$(git ls-files '*.sh')
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy --strict --ignore-missing-imports --follow-imports=skip --allow-untyped-decorators bench kernels testdata/openai_client.py
	$(PYTHON) -m mypy --strict --ignore-missing-imports --allow-untyped-decorators csrc/sim/witness

# tacho beside llama.cpp, and beside the llama-batched-bench of ik_llama.cpp that IK_LLAMA names. It needs cmake, npm, and Python's gguf package.
MODELS ?= HuggingFaceTB/SmolLM2-135M Qwen/Qwen3-0.6B meta-llama/Llama-3.2-1B
COMPARE = $(PYTHON) bench/peers/compare_cpu.py --tacho bin/tacho $(if $(IK_LLAMA),--ik-llama '$(IK_LLAMA)') --model $(MODELS)
bench: tacho
	$(COMPARE)
	$(COMPARE) --int8

clean:
	rm -rf bin build kernels/cuda/tacho.fatbin
