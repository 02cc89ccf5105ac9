// Package setup builds the shim against the machine's libtorch, and installs what the build needs when allowed to.
//
// Everything that it makes lies in one cache folder, which any number of processes may share and which is safe to
// delete. A built shim is named after its source and its libtorch, so a change to either leads to a new build.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Options says how far [Shim] may go, and who hears of it.
type Options struct {
	// Progress, if set, is told of each slow step before it starts. It is not called when the shim is cached.
	Progress func(step string)
	// Install allows libtorch, CUDA headers, CMake and Ninja to be downloaded into the cache when they are missing.
	Install bool
}

// Problem is something that the machine lacks. The errors of this package wrap one whenever the user can cure them.
type Problem struct {
	What string `json:"what"`
	Cure string `json:"cure"`
}

func (p *Problem) Error() string { return p.What + "; " + p.Cure }

// Shim returns the path of the shim built from source, a CMake project, and builds it unless it is cached.
// $TORCHMEM_SHIM, if set, names the shim to use instead.
func Shim(ctx context.Context, source fs.FS, opts Options) (string, error) {
	if path, err := prebuiltShim(); path != "" || err != nil {
		return path, err
	}
	h, err := newHost(opts)
	if err != nil {
		return "", err
	}
	return h.shim(ctx, source)
}

// CheckCUDA compiles all of source, CUDA code included, with warnings as errors. It links nothing, so it needs
// neither a GPU nor a CUDA libtorch.
func CheckCUDA(ctx context.Context, source fs.FS, opts Options) error {
	h, err := newHost(opts)
	if err != nil {
		return err
	}
	torch, err := h.needLibtorch(ctx)
	if err != nil {
		return err
	}
	return h.check(ctx, source, torch)
}

func prebuiltShim() (string, error) {
	path := os.Getenv("TORCHMEM_SHIM")
	if path == "" {
		return "", nil
	}
	if !isFile(path) {
		return "", &Problem{
			What: fmt.Sprintf("TORCHMEM_SHIM is %s, which is not a file", path),
			Cure: "point it at a built libtorchmem.so, or unset it",
		}
	}
	return filepath.Abs(path) // dlopen would look for a bare name in the library path
}

// host is the machine being set up.
type host struct {
	Options
	cache  string
	driver driver
}

func newHost(opts Options) (*host, error) {
	cache, err := cacheDir()
	if err != nil {
		return nil, err
	}
	return &host{Options: opts, cache: cache, driver: findDriver()}, nil
}

func (h *host) progress(format string, args ...any) {
	if h.Progress != nil {
		h.Progress(fmt.Sprintf(format, args...))
	}
}

func (h *host) shim(ctx context.Context, source fs.FS) (string, error) {
	torch, err := h.needLibtorch(ctx)
	if err != nil {
		return "", err
	}
	path, err := h.shimPath(source, torch)
	if err != nil || isFile(path) { // a shim appears by a rename, so finding one needs no lock
		return path, err
	}
	err = h.locked(ctx, path, func() error {
		if isFile(path) { // built while this process waited
			return nil
		}
		return h.build(ctx, source, torch, path)
	})
	if err != nil {
		return "", err
	}
	return path, nil
}

// need returns what find finds. If find reports a missing part and installing is allowed, it installs the part and
// looks again.
func need[T any](h *host, find func() (T, error), install func() error) (T, error) {
	found, err := find()
	if _, absent := errors.AsType[missingError](err); !absent || !h.Install {
		return found, err
	}
	if err := install(); err != nil {
		return found, err
	}
	return find()
}

// missingError marks a [Problem] that an install into the cache cures.
type missingError struct{ *Problem }

func (e missingError) Unwrap() error { return e.Problem }

func missing(what, otherCure string) error {
	return missingError{&Problem{What: what, Cure: "run `torchmem setup` to install what is missing, or " + otherCure}}
}
