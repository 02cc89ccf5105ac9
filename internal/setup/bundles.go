package setup

import (
	"fmt"
	"runtime"
)

const (
	libtorchBundleName = "libtorch"
	torchWheels        = "https://download.pytorch.org/whl/"
	// cuda13Driver is the first driver that runs CUDA 13, which PyTorch's default wheels use.
	cuda13Driver = 580
)

// bundle is a set of packages that are installed together into one folder of the cache.
type bundle struct {
	name  string   // of the folder
	title string   // for people
	conda []string // specs for conda-forge
	pip   []string // arguments to pip install
}

func libtorchBundle(d driver) bundle {
	versions := fmt.Sprintf(">=2.%d,<2.%d", oldestMinor, newestMinor+1)
	build := func(prefix string) string { return fmt.Sprintf("libtorch[version='%s',build='%s*']", versions, prefix) }
	if !d.present {
		return bundle{
			name:  libtorchBundleName,
			title: "libtorch for the CPU (a few hundred MB)",
			conda: []string{build("cpu")},
			pip:   []string{"--no-deps", "--index-url", torchWheels + "cpu", "torch" + versions},
		}
	}
	// Conda's solver matches CUDA to the driver by itself. The wheel's dependencies hold the CUDA libraries.
	b := bundle{
		name:  libtorchBundleName,
		title: "libtorch for CUDA (a few GB)",
		conda: append([]string{build("cuda")}, condaCUDAHeaders()...),
		pip:   []string{"torch" + versions},
	}
	if d.major != 0 && d.major < cuda13Driver {
		b.pip = append(b.pip, "--index-url", torchWheels+"cu126")
	}
	return b
}

func cudaHeadersBundle(major int) bundle {
	b := bundle{
		name:  fmt.Sprintf("cuda%d-headers", major),
		title: fmt.Sprintf("the headers of CUDA %d", major),
		conda: append(condaCUDAHeaders(), fmt.Sprintf("cuda-version=%d", major)),
		pip: []string{
			"--no-deps", fmt.Sprintf("nvidia-cuda-runtime==%d.*", major), fmt.Sprintf("nvidia-cuda-crt==%d.*", major),
		},
	}
	if major == 12 { // NVIDIA renamed its wheels for CUDA 13
		b.pip = []string{"--no-deps", "nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12"}
	}
	return b
}

func condaCUDAHeaders() []string {
	platform := "linux-64"
	if runtime.GOARCH == "arm64" {
		platform = "linux-aarch64"
	}
	return []string{"cuda-cudart-dev_" + platform, "cuda-crt-dev_" + platform}
}

func toolsBundle() bundle {
	packages := []string{fmt.Sprintf("cmake>=3.%d", oldestCMakeMinor), "ninja"}
	return bundle{name: "tools", title: "CMake and Ninja", conda: packages, pip: packages}
}
