package setup

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// defaultCUDA is the major version of the headers to install when libtorch asks for none in particular.
const defaultCUDA = 13

// driver is the NVIDIA driver.
type driver struct {
	present bool
	major   int // 0 if unknown
}

func findDriver() driver {
	// A container without a GPU still sees its host's /proc/driver/nvidia, so the device node decides.
	_, err := os.Stat("/dev/nvidiactl")
	if err != nil && !isFile("/usr/lib/wsl/lib/libcuda.so.1") {
		return driver{}
	}
	return driver{present: true, major: number(`\s(\d{3,})\.\d+`, contents("/proc/driver/nvidia/version"))}
}

// cudaMajor returns the major version of the CUDA runtime that libtorch loads, or 0 if it names none.
func (t *Libtorch) cudaMajor() int {
	file, err := elf.Open(t.lib("libc10_cuda.so"))
	if err != nil {
		return 0
	}
	defer file.Close()
	needed, _ := file.ImportedLibraries()
	return number(`libcudart\S*\.so\.(\d+)`, strings.Join(needed, " "))
}

func (h *host) needCUDAHeaders(ctx context.Context, torch *Libtorch) ([]string, error) {
	major := torch.cudaMajor()
	return need(h,
		func() ([]string, error) { return pickCUDAHeaders(h.cudaHeaderDirs(torch), major) },
		func() error { return h.install(ctx, cudaHeadersBundle(cmp.Or(major, defaultCUDA))) })
}

// cudaHeaderDirs lists the folders that may hold CUDA headers, those that came with libtorch first.
func (h *host) cudaHeaderDirs(torch *Libtorch) []string {
	const wheels, conda = "nvidia/*/include", "targets/*/include"
	sitePackages := filepath.Dir(torch.Dir)
	dirs := slices.Concat(glob(sitePackages, wheels), glob(torch.Dir, conda))
	for _, root := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CONDA_PREFIX"), "/usr/local/cuda"} {
		if abs, err := filepath.Abs(root); root != "" && err == nil {
			dirs = slices.Concat(dirs, glob(abs, "include"), glob(abs, conda))
		}
	}
	dirs = append(dirs, filepath.Join(sitePackages, "triton/backends/nvidia/include"))
	if root := h.installed(cudaHeadersBundle(cmp.Or(torch.cudaMajor(), defaultCUDA)).name); root != "" {
		dirs = slices.Concat(dirs, glob(root, wheels), glob(root, conda))
	}
	return dirs
}

// pickCUDAHeaders chooses the include path from dirs. The runtime's headers must have libtorch's major version,
// since structures and signatures change with it. Wheels ship crt/ apart from them, and any version of it serves.
func pickCUDAHeaders(dirs []string, major int) ([]string, error) {
	hasCRT := func(dir string) bool { return isFile(filepath.Join(dir, "crt/host_defines.h")) }
	runtime := slices.IndexFunc(dirs, func(dir string) bool {
		if !isFile(filepath.Join(dir, "cuda_runtime.h")) {
			return false
		}
		header, err := os.ReadFile(filepath.Join(dir, "cuda.h"))
		return err == nil && (major == 0 || define(header, "CUDA_VERSION")/1000 == major)
	})
	crt := slices.IndexFunc(dirs, hasCRT)
	switch {
	case runtime < 0 || crt < 0:
		return nil, missing(
			fmt.Sprintf("the headers of CUDA %d (cuda.h, cuda_runtime.h and crt/) were not found", cmp.Or(major, defaultCUDA)),
			"set CUDA_HOME to a toolkit of that version")
	case hasCRT(dirs[runtime]):
		return []string{dirs[runtime]}, nil
	default:
		return []string{dirs[runtime], dirs[crt]}, nil
	}
}
