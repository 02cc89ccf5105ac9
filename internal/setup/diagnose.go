package setup

import (
	"context"
	"errors"
	"io/fs"
)

// Report is what [Diagnose] found. A nil pointer means that the thing is missing.
type Report struct {
	Cache       string    `json:"cache"`
	Compiler    *Tool     `json:"compiler"`
	CMake       *Tool     `json:"cmake"`
	Generator   *Tool     `json:"generator"` // Ninja or make
	Installer   string    `json:"installer"` // the conda client or Python that would install what is missing
	Libtorch    *Libtorch `json:"libtorch"`
	Skipped     []Skipped `json:"skipped,omitempty"`
	CUDAHeaders []string  `json:"cuda_headers,omitempty"`
	Driver      bool      `json:"nvidia_driver"`
	Shim        string    `json:"shim"` // where it is or will be; empty without a libtorch
	ShimBuilt   bool      `json:"shim_built"`
	// Problems stand between this machine and a built shim. There are none exactly when ShimBuilt is set.
	Problems []Problem `json:"problems"`
	// Warnings do not stop the shim from being used.
	Warnings []Problem `json:"warnings"`
}

// Diagnose reports what [Shim] would find. It builds and installs nothing.
func Diagnose(ctx context.Context, source fs.FS) Report {
	h, err := newHost(Options{})
	if err != nil {
		return Report{Problems: problems(err), Warnings: problems()}
	}
	return h.diagnose(ctx, source)
}

func (h *host) diagnose(ctx context.Context, source fs.FS) Report {
	r := Report{Cache: h.cache, Driver: h.driver.present, Installer: lookPath(findConda(), findPython())}
	var torchErr, compilerErr, headersErr, shimErr error
	r.Libtorch, r.Skipped, torchErr = h.findLibtorch(ctx)
	r.Compiler, compilerErr = findCompiler(ctx)
	tools, toolsErr := h.findBuildTools(ctx, r.Libtorch)
	r.CMake, r.Generator = tools.cmake, tools.generator
	if r.Libtorch != nil && r.Libtorch.CUDA {
		r.CUDAHeaders, headersErr = pickCUDAHeaders(h.cudaHeaderDirs(r.Libtorch), r.Libtorch.cudaMajor())
	}
	r.Shim, shimErr = prebuiltShim()
	if r.Shim == "" && shimErr == nil && r.Libtorch != nil {
		r.Shim, shimErr = h.shimPath(source, r.Libtorch)
	}
	r.ShimBuilt = isFile(r.Shim)
	r.Warnings = h.warnings(r.Libtorch)

	r.Problems = problems()
	if r.ShimBuilt {
		return r
	}
	errs := []error{shimErr, torchErr, compilerErr, toolsErr, headersErr}
	all := errors.Join(errs...)
	if all == nil {
		errs = append(errs, &Problem{What: "the shim is not built yet", Cure: "run `torchmem setup`"})
	} else if _, absent := errors.AsType[missingError](all); absent && r.Installer == "" {
		errs = append(errs, noInstaller("what is missing"))
	}
	r.Problems = problems(errs...)
	return r
}

func (h *host) warnings(torch *Libtorch) []Problem {
	warnings := problems()
	if torch == nil {
		return warnings
	}
	if torch.Untested {
		warnings = append(warnings, Problem{
			What: "libtorch " + torch.Version + " is newer than any that the shim is known to work with",
			Cure: "if it fails, set LIBTORCH to an older one",
		})
	}
	if h.driver.present && !torch.CUDA {
		cure := "set LIBTORCH to a CUDA build"
		if torch.Origin == "cache" {
			cure = "delete " + h.installed(libtorchBundleName) + " and run `torchmem setup`"
		}
		warnings = append(warnings, Problem{What: "there is an NVIDIA driver, but libtorch was built without CUDA", Cure: cure})
	}
	return warnings
}

// problems turns the errors that are not nil into a list that is never null in JSON.
func problems(errs ...error) []Problem {
	list := []Problem{}
	for _, err := range errs {
		if problem, ok := errors.AsType[*Problem](err); ok {
			list = append(list, *problem)
		} else if err != nil {
			list = append(list, Problem{What: err.Error(), Cure: "try again"})
		}
	}
	return list
}
