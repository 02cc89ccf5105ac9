GO ?= go
GPU_BUNDLE := build/gpu
GPU_PACKAGES := torchbind manager cmd/torchmem
STRIP := -trimpath -ldflags='-s -w'
CXX_FILES = $(shell find . -path ./build -prune -o -path './.*' -prune -o \
	\( -name '*.c' -o -name '*.cpp' -o -name '*.h' \) -print)

.PHONY: build demo test lint cuda-check gpu-bundle clean

# Leaves a working bin/torchmem. The first run finds or installs libtorch and compiles the shim.
build:
	$(GO) build -o bin/torchmem ./cmd/torchmem
	bin/torchmem setup

demo: build
	bin/torchmem demo

test: build
	$(GO) test -race ./...

# golangci-lint includes go vet and gofmt.
lint:
	golangci-lint run
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check tools
	ruff format --check tools
	mypy

# Compiles the CUDA code with warnings as errors. Needs no GPU.
cuda-check:
	$(GO) run ./internal/setup/cudacheck

# The binaries that scripts/gpu-check.sh runs on a GPU host without Go.
gpu-bundle:
	$(GO) build $(STRIP) -o $(GPU_BUNDLE)/torchmem ./cmd/torchmem
	$(GO) test -c $(STRIP) -o $(GPU_BUNDLE)/ $(addprefix ./,$(GPU_PACKAGES))

clean:
	rm -rf bin build
