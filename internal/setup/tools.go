package setup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// oldestCMakeMinor is the first CMake 3 with unity builds.
	oldestCMakeMinor = 16
	// outputLines is how much of a failed program's output an error quotes from each end. A compiler's first
	// message is the useful one, and an installer's last.
	outputLines = 20
	// stopGrace is how long a cancelled program has to stop its own children before it is killed.
	stopGrace = 5 * time.Second
)

// Tool is a program that the build runs.
type Tool struct {
	Path    string `json:"path"`
	Version string `json:"version"` // the first line of its --version
}

// buildTools is CMake and the Ninja or make that it generates for.
type buildTools struct{ cmake, generator *Tool }

func findCompiler(ctx context.Context) (*Tool, error) {
	names := []string{"c++", "g++", "clang++"}
	if cxx := strings.Fields(os.Getenv("CXX")); len(cxx) > 0 {
		names = cxx[:1]
	}
	if compiler := firstTool(ctx, nil, names...); compiler != nil {
		return compiler, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nil, &Problem{
		What: "no C++ compiler was found (tried " + strings.Join(names, ", ") + ")",
		Cure: "install one that knows C++20, such as g++ 11 or newer, or set CXX",
	}
}

func (h *host) needBuildTools(ctx context.Context, torch *Libtorch) (buildTools, error) {
	return need(h,
		func() (buildTools, error) { return h.findBuildTools(ctx, torch) },
		func() error { return h.install(ctx, toolsBundle()) })
}

// findBuildTools looks in PATH, in libtorch's conda prefix and in the cache. torch may be nil. Along with an error,
// it returns the tool that it did find.
func (h *host) findBuildTools(ctx context.Context, torch *Libtorch) (buildTools, error) {
	cmakes, generators := []string{"cmake"}, []string{"ninja", "make"}
	roots := []string{h.installed(toolsBundle().name)}
	if torch != nil {
		roots = slices.Insert(roots, 0, torch.Dir)
	}
	for _, root := range roots {
		if root != "" {
			// In a wheel, bin/cmake is a Python launcher for the first of these.
			cmakes = append(cmakes, filepath.Join(root, "cmake/data/bin/cmake"), filepath.Join(root, "bin/cmake"))
			generators = append(generators, filepath.Join(root, "bin/ninja"))
		}
	}
	tools := buildTools{cmake: firstTool(ctx, recentCMake, cmakes...), generator: firstTool(ctx, nil, generators...)}
	switch {
	case ctx.Err() != nil:
		return tools, ctx.Err()
	case tools.cmake == nil:
		return tools, missing(fmt.Sprintf("CMake 3.%d or newer was not found", oldestCMakeMinor), "put it in PATH")
	case tools.generator == nil:
		return tools, missing("neither Ninja nor make was found", "put one in PATH")
	}
	return tools, nil
}

func recentCMake(version string) bool {
	return number(`version (\d+)`, version) > 3 || number(`version 3\.(\d+)`, version) >= oldestCMakeMinor
}

// firstTool returns the first of the programs that runs and whose version suits, or nil. Running it weeds out the
// launchers that version managers leave behind.
func firstTool(ctx context.Context, suits func(version string) bool, names ...string) *Tool {
	for _, name := range names {
		path := lookPath(name)
		if path == "" {
			continue
		}
		out, err := exec.CommandContext(ctx, path, "--version").Output()
		version, _, _ := strings.Cut(string(out), "\n")
		if err == nil && (suits == nil || suits(version)) {
			return &Tool{Path: path, Version: version}
		}
	}
	return nil
}

// lookPath returns the path of the first of the programs that exists, or "".
func lookPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// run runs a program with env added to the environment. Its output is shown only in the error.
func run(ctx context.Context, env []string, argv ...string) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	out, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if cut := len(lines) - 2*outputLines; cut > 1 {
		lines = slices.Replace(lines, outputLines, outputLines+cut, fmt.Sprintf("[%d lines left out]", cut))
	}
	return fmt.Errorf("%s: %w\n%s", filepath.Base(argv[0]), err, strings.Join(lines, "\n"))
}
