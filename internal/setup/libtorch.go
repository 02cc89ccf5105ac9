package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// The shim is known to build against libtorch 2.oldestMinor to 2.newestMinor. Newer ones are tried.
const (
	oldestMinor = 10
	newestMinor = 14
)

// Libtorch is an installation of libtorch.
type Libtorch struct {
	Dir     string `json:"dir"`    // holds include/ and lib/
	Origin  string `json:"origin"` // LIBTORCH, python, CONDA_PREFIX or cache
	Version string `json:"version"`
	CUDA    bool   `json:"cuda"`
	// Untested is set for a version newer than any that the shim is known to build against.
	Untested bool `json:"untested,omitempty"`
}

// Skipped is a libtorch that discovery passed over.
type Skipped struct {
	Dir    string `json:"dir"`
	Origin string `json:"origin"`
	Reason string `json:"reason"`
}

var errNoLibtorch = errors.New("it has no lib/libtorch_cpu.so")

func (t *Libtorch) lib(name string) string { return filepath.Join(t.Dir, "lib", name) }

func (h *host) needLibtorch(ctx context.Context) (*Libtorch, error) {
	find := func() (*Libtorch, error) {
		torch, _, err := h.findLibtorch(ctx)
		return torch, err
	}
	return need(h, find, func() error { return h.install(ctx, libtorchBundle(h.driver)) })
}

// findLibtorch returns the first usable libtorch in the order of discovery, and those that it passed on the way.
func (h *host) findLibtorch(ctx context.Context) (*Libtorch, []Skipped, error) {
	if dir := os.Getenv("LIBTORCH"); dir != "" {
		torch, err := inspect(dir, "LIBTORCH")
		if err != nil {
			return nil, nil, &Problem{
				What: fmt.Sprintf("LIBTORCH is %s, but %v", dir, err),
				Cure: "point it at a libtorch folder, a site-packages/torch folder or a conda prefix, or unset it",
			}
		}
		return torch, nil, nil
	}

	pythonDir, err := h.pythonTorch(ctx)
	if err != nil {
		return nil, nil, err
	}
	var skipped []Skipped
	what := "no usable libtorch was found"
	for _, place := range []struct{ origin, dir string }{
		{"python", pythonDir},
		{"CONDA_PREFIX", os.Getenv("CONDA_PREFIX")},
		{"cache", h.installed(libtorchBundleName)},
	} {
		if place.dir == "" {
			continue
		}
		torch, err := inspect(place.dir, place.origin)
		if err == nil {
			return torch, skipped, nil
		}
		if place.origin == "cache" {
			return nil, skipped, &Problem{
				What: fmt.Sprintf("the libtorch installed earlier is unusable: %v", err),
				Cure: "delete " + place.dir + " and run `torchmem setup`",
			}
		}
		if place.origin == "python" || !errors.Is(err, errNoLibtorch) {
			skipped = append(skipped, Skipped{Dir: place.dir, Origin: place.origin, Reason: err.Error()})
			what += fmt.Sprintf(" (skipped %s: %v)", place.dir, err)
		}
	}
	return nil, skipped, missing(what, "set LIBTORCH")
}

// inspect describes the libtorch in dir, or says why it cannot be used.
func inspect(dir, origin string) (*Libtorch, error) {
	root, err := libtorchRoot(dir)
	if err != nil {
		return nil, err
	}
	header, err := os.ReadFile(filepath.Join(root, "include/torch/headeronly/version.h"))
	if err != nil { // older versions have it here
		header, _ = os.ReadFile(filepath.Join(root, "include/torch/csrc/api/include/torch/version.h"))
	}
	major, minor := define(header, "TORCH_VERSION_MAJOR"), define(header, "TORCH_VERSION_MINOR")
	version := fmt.Sprintf("%d.%d.%d", major, minor, define(header, "TORCH_VERSION_PATCH"))
	if major == 0 {
		return nil, errors.New("it has no C++ headers that give its version")
	}
	if major < 2 || major == 2 && minor < oldestMinor {
		return nil, fmt.Errorf("its version, %s, is older than 2.%d", version, oldestMinor)
	}
	torch := &Libtorch{Dir: root, Origin: origin, Version: version, Untested: major > 2 || minor > newestMinor}
	torch.CUDA = isFile(torch.lib("libtorch_cuda.so"))
	return torch, nil
}

// libtorchRoot returns the folder with libtorch's include/ and lib/, given that folder or an environment around it.
func libtorchRoot(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	roots := append([]string{dir, filepath.Join(dir, "torch")}, glob(dir, "lib/python3*/site-packages/torch")...)
	for _, root := range roots {
		lib, err := filepath.EvalSymlinks(filepath.Join(root, "lib/libtorch_cpu.so"))
		if err != nil {
			continue
		}
		// Conda's site-packages/torch only links to the libraries; they and the headers lie in the prefix.
		if prefix := filepath.Dir(filepath.Dir(lib)); isFile(filepath.Join(prefix, "include/torch/script.h")) {
			return prefix, nil
		}
		return filepath.EvalSymlinks(root)
	}
	return "", errNoLibtorch
}

// define returns the value of an integer macro in a C header, or 0.
func define(header []byte, name string) int {
	return number(`#define\s+`+name+`\s+(\d+)`, string(header))
}

// number returns the integer that the pattern's group matches in text, or 0.
func number(pattern, text string) int {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}
