GO ?= go
# go-nvml binds NVML's deprecated functions too, and the compiler would warn of each.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
GPU_BUNDLE := build/gpu
GPU_PACKAGES := torchbind manager manager/fit manager/report manager/report/format manager/track cmd/torchmem
STRIP := -trimpath -ldflags='-s -w'
CXX_FILES = $(shell find . -path ./build -prune -o -path './.*' -prune -o \
	\( -name '*.c' -o -name '*.cpp' -o -name '*.cu' -o -name '*.h' \) -print)

.PHONY: build demo test soak asan fuzz lint kernels kernels-check cuda-check gpu-bundle dist install-check deploy-check serve-check clean

# Leaves a working bin/torchmem. The first run finds or installs libtorch and compiles the shim.
build:
	$(GO) build -o bin/torchmem ./cmd/torchmem
	bin/torchmem setup

demo: build
	bin/torchmem demo

test: build
	$(GO) test -race ./...

# The bindings' and the manager's tests, on a shim built with AddressSanitizer. Its runtime must be the process's first
# library, and finds __cxa_throw only if the shim's libstdc++ is there from the start. libtorch keeps memory until exit,
# so leaks are not reported. The tests left out assert on resident memory, which ASan's quarantine and shadow inflate.
ASAN_SKIP := TestMemoryIsCountedAndReturnedToTheSystem|TestManyCallersStayWithinTheBudget|TestBenchmarkModels|TestSoak
asan: export TORCHMEM_ASAN := 1
asan: export ASAN_OPTIONS := detect_leaks=0:allocator_may_return_null=1:protect_shadow_gap=0
asan:
	shim=$$($(GO) run ./internal/setup/shimpath) && \
	preload=$$(ldd "$$shim" | awk '/libasan|libstdc\+\+/ { print $$1, $$3 }' | sort | cut -d' ' -f2 | paste -sd:) && \
	$(GO) test -count=1 -exec "env LD_PRELOAD=$$preload" -skip '$(ASAN_SKIP)' ./torchbind ./manager

# Runs each fuzz test for FUZZTIME. Their seeds also run in `make test`.
FUZZTIME ?= 15s
fuzz: build
	@grep -r --include='*_fuzz_test.go' -o '^func Fuzz[A-Za-z0-9]*' . | while IFS=': ' read -r file _ name; do \
		echo "== $$name"; \
		$(GO) test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s || exit; \
	done

soak: build
	TORCHMEM_SOAK=1 $(GO) test -v -run Soak -timeout 30m ./manager

# golangci-lint includes go vet and gofmt.
lint:
	golangci-lint run
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check tools
	ruff format --check tools
	mypy

# Writes the PTX that is checked in beside each kernel. NVCC names the compiler.
kernels:
	scripts/kernels.sh csrc/cuda/kernels

kernels-check:
	scripts/kernels.sh build/kernels
	diff --brief --exclude='*.cu' --exclude='*.h' build/kernels csrc/cuda/kernels

# Compiles the CUDA code with warnings as errors. Needs no GPU.
cuda-check:
	$(GO) run ./internal/setup/cudacheck

# The binaries that scripts/gpu-check.sh runs on a GPU host without Go.
gpu-bundle:
	$(GO) build $(STRIP) -o $(GPU_BUNDLE)/torchmem ./cmd/torchmem
	$(GO) test -c $(STRIP) -o $(GPU_BUNDLE)/ $(addprefix ./,$(GPU_PACKAGES))

# The release archive and its checksum, in dist/. VERSION=v1.2.3 names it.
dist:
	GO=$(GO) scripts/dist.sh

# Runs the archive, a clone and a new Go module, all outside the checkout.
install-check:
	scripts/check-install.sh

# The check of the manifests is a module of its own, which keeps KServe and Kubernetes out of our go.mod.
deploy-check:
	$(GO) test -count=1 ./deploy
	$(GO) test -C deploy/kserve/check -count=1 .

# Drives a real `torchmem serve` with NVIDIA's client, and lints its metrics. TRITON_PYTHON has tritonclient and pytest,
# and promtool is on PATH.
TRITON_PYTHON ?= python3
serve-check: build
	$(TRITON_PYTHON) -m pytest -q -p no:cacheprovider tools/test_tritonclient.py

clean:
	rm -rf bin build dist
