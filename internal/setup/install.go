package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
)

// installedMark is written into a bundle's folder last. Conda prefixes cannot be moved, so no rename can do its job.
const installedMark = ".torchmem-installed"

// pipZipapp is pip as one file, for a Python that has neither pip nor venv, such as Debian's by default.
var pipZipapp = "https://bootstrap.pypa.io/pip/pip.pyz"

// installed returns the folder of the named bundle, or "" unless it was installed to the end.
func (h *host) installed(name string) string {
	if dir := filepath.Join(h.cache, name); isFile(filepath.Join(dir, installedMark)) {
		return dir
	}
	return ""
}

// install puts a bundle into the cache: from conda-forge if there is a conda client, and else from wheels.
func (h *host) install(ctx context.Context, b bundle) error {
	conda, python := findConda(), findPython()
	if conda == "" && python == "" {
		return noInstaller(b.title)
	}
	dir := filepath.Join(h.cache, b.name)
	return h.locked(ctx, dir, func() error {
		if h.installed(b.name) != "" {
			return nil
		}
		err := os.RemoveAll(dir) // left by an install that was cut short
		if err != nil {
			return err
		}
		if conda != "" {
			h.progress("installing %s from conda-forge into %s", b.title, dir)
			create := []string{conda, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "-c", "conda-forge"}
			err = run(ctx, nil, append(create, b.conda...)...)
		} else {
			h.progress("installing %s with pip into %s", b.title, dir)
			err = pipInstall(ctx, python, dir, b.pip)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("install %s: %w", b.title, err), os.RemoveAll(dir))
		}
		return os.WriteFile(filepath.Join(dir, installedMark), nil, 0o644)
	})
}

// findConda also reads the variables that shell hooks set, since they define conda as a function outside PATH.
func findConda() string {
	return lookPath("micromamba", "mamba", "conda", os.Getenv("MAMBA_EXE"), os.Getenv("CONDA_EXE"))
}

func noInstaller(what string) *Problem {
	return &Problem{
		What: "there is no micromamba, mamba, conda or python3 to install " + what + " with",
		Cure: "install one of them, or unpack libtorch from pytorch.org, set LIBTORCH and put CMake in PATH",
	}
}

// pipInstall unpacks wheels straight into dir, which therefore outlives the Python that filled it.
func pipInstall(ctx context.Context, python, dir string, args []string) error {
	scratch := filepath.Join(dir, ".pip")
	if err := os.MkdirAll(scratch, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	pip, err := privatePip(ctx, python, scratch)
	if err != nil {
		return err
	}
	// pip unpacks gigabytes in TMPDIR, which is often a small tmpfs.
	env := []string{"TMPDIR=" + scratch, "PIP_USER=0", "PIP_REQUIRE_VIRTUALENV=0"}
	install := []string{"install", "--quiet", "--no-input", "--no-compile", "--only-binary=:all:", "--target", dir}
	return run(ctx, env, slices.Concat(pip, install, args)...)
}

// privatePip returns the command line of a pip that it sets up in scratch.
func privatePip(ctx context.Context, python, scratch string) ([]string, error) {
	venv := filepath.Join(scratch, "venv")
	if run(ctx, nil, python, "-m", "venv", venv) == nil {
		return []string{filepath.Join(venv, "bin/python"), "-m", "pip"}, nil
	}
	zipapp := filepath.Join(scratch, "pip.pyz")
	if err := download(ctx, pipZipapp, zipapp); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, &Problem{
			What: fmt.Sprintf("%s cannot make a virtual environment, and pip could not be downloaded (%v)", python, err),
			Cure: "install Python's venv module (python3-venv on Debian and Ubuntu), or micromamba",
		}
	}
	return []string{python, zipapp}, nil
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
