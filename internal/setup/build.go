package setup

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// maxUnits bounds the translation units compiled at once; CMakeLists.txt gives the reason.
const maxUnits = 4

// sanitized reports whether the shim is to be built with AddressSanitizer, as `make asan` asks.
func sanitized() bool { return os.Getenv("TORCHMEM_ASAN") == "1" }

// compilation is one run of the CMake project.
type compilation struct {
	source fs.FS
	torch  *Libtorch
	dir    string // scratch space; the products land in its build/
	check  bool
}

// build compiles the shim and moves it to path. The caller holds the lock on path.
func (h *host) build(ctx context.Context, source fs.FS, torch *Libtorch, path string) error {
	dir := path + ".build"
	if err := os.RemoveAll(dir); err != nil { // left by a process that was killed
		return err
	}
	defer os.RemoveAll(dir)
	if err := h.compile(ctx, compilation{source: source, torch: torch, dir: dir}); err != nil {
		return err
	}
	return publish(filepath.Join(dir, "build/libtorchmem.so"), path)
}

func (h *host) check(ctx context.Context, source fs.FS, torch *Libtorch) error {
	dir, err := os.MkdirTemp("", "torchmem-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return h.compile(ctx, compilation{source: source, torch: torch, dir: dir, check: true})
}

func (h *host) compile(ctx context.Context, c compilation) error {
	if _, err := findCompiler(ctx); err != nil {
		return err
	}
	tools, err := h.needBuildTools(ctx, c.torch)
	if err != nil {
		return err
	}
	var cudaHeaders []string
	flavour := "CPU"
	if c.torch.CUDA || c.check {
		flavour = "CUDA"
		if cudaHeaders, err = h.needCUDAHeaders(ctx, c.torch); err != nil {
			return err
		}
	}

	h.progress("compiling the %s shim against libtorch %s in %s (a minute or two)", flavour, c.torch.Version, c.torch.Dir)
	err = c.run(ctx, tools, cudaHeaders)
	if err == nil {
		return nil
	}
	if c.torch.Untested {
		err = fmt.Errorf("%w\n2.%d is the newest libtorch known to work; set LIBTORCH to use another", err, newestMinor)
	}
	return fmt.Errorf("compile the shim against libtorch %s: %w", c.torch.Version, err)
}

func (c compilation) run(ctx context.Context, tools buildTools, cudaHeaders []string) error {
	sourceDir, buildDir := filepath.Join(c.dir, "source"), filepath.Join(c.dir, "build")
	if err := os.CopyFS(sourceDir, c.source); err != nil {
		return err
	}
	units := min(runtime.GOMAXPROCS(0), maxUnits) // unlike CMake's count, this honours a container's CPU limit
	if c.check {
		units = 1 // file-local names that would clash in some grouping of the sources all clash in this one
	}
	generator := "Unix Makefiles"
	if filepath.Base(tools.generator.Path) == "ninja" {
		generator = "Ninja"
	}
	env := []string{"MAKEFLAGS="} // an outer make's flags are not meant for this one
	err := run(ctx, env, tools.cmake.Path, "-S", sourceDir, "-B", buildDir, "-G", generator,
		"-DCMAKE_MAKE_PROGRAM="+tools.generator.Path,
		"-DTORCHMEM_TORCH_INCLUDE_DIR="+filepath.Join(c.torch.Dir, "include"),
		"-DTORCHMEM_TORCH_LIB_DIR="+filepath.Join(c.torch.Dir, "lib"),
		"-DTORCHMEM_CUDA_INCLUDE_DIRS="+strings.Join(cudaHeaders, ";"),
		"-DTORCHMEM_UNITS="+strconv.Itoa(units),
		"-DTORCHMEM_ASAN="+strconv.FormatBool(sanitized()),
		"-DTORCHMEM_CHECK="+strconv.FormatBool(c.check))
	if err != nil {
		return err
	}
	// Not `cmake --build`, which would not pass a cancellation on to the compilers.
	return run(ctx, env, tools.generator.Path, "-C", buildDir, "-j", strconv.Itoa(units))
}

// publish renames a file once it is on disk, so that not even a power cut leaves half a shim under the final name.
func publish(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(from, to)
}
