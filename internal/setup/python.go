package setup

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// pythonProbe prints where torch is, without importing it, and the paths whose change could move it.
const pythonProbe = `
import sys
sys.path = [p for p in sys.path if p]  # not the working folder
import importlib.util, json, os, site
spec = importlib.util.find_spec("torch")
print(json.dumps({
    "torch": os.path.dirname(spec.origin) if spec and spec.origin else "",
    "watch": sys.path + [site.getusersitepackages(), sys.executable],
}))
`

// pythonAnswer is what pythonProbe printed.
//
// Starting Python takes from 15 ms to, through pyenv, over 100, and every start of a program would pay that. So the
// answer is cached. Installing or removing a package changes the time of a folder on sys.path, which voids it.
type pythonAnswer struct {
	Torch string   `json:"torch"`
	Watch []string `json:"watch"`
	State string   `json:"state"`
}

func (a *pythonAnswer) currentState() string {
	var times []string
	for _, path := range a.Watch {
		if info, err := os.Stat(path); err == nil {
			times = append(times, path, info.ModTime().UTC().String())
		}
	}
	return digest(times)
}

func findPython() string { return lookPath("python3", "python") }

// pythonTorch returns the folder of the active Python's torch package, or "" if there is no working Python or it has
// no torch. Only the context's end is an error.
func (h *host) pythonTorch(ctx context.Context) (string, error) {
	python := findPython()
	if python == "" {
		return "", nil
	}
	var answer pythonAnswer
	memo := ""
	if key, ok := pythonKey(python); ok {
		memo = filepath.Join(h.cache, "python", key+".json")
		data, err := os.ReadFile(memo)
		if err == nil && json.Unmarshal(data, &answer) == nil && answer.State == answer.currentState() {
			return answer.Torch, nil
		}
	}

	out, err := exec.CommandContext(ctx, python, "-c", pythonProbe).Output()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n") // a sitecustomize module may print first
	if err != nil || json.Unmarshal([]byte(lines[len(lines)-1]), &answer) != nil {
		return "", ctx.Err()
	}
	answer.State = answer.currentState()
	// The memo is only a short cut: if it cannot be written, or a reader sees half of it, Python is asked again.
	if data, err := json.Marshal(answer); err == nil && memo != "" && os.MkdirAll(filepath.Dir(memo), 0o755) == nil {
		_ = os.WriteFile(memo, data, 0o644)
	}
	return answer.Torch, nil
}

// pythonKey digests all that decides which interpreter runs as python, and with which sys.path. That is unknowable
// for the launchers of version managers other than pyenv.
func pythonKey(python string) (key string, ok bool) {
	target, err := filepath.EvalSymlinks(python)
	if err != nil {
		return "", false
	}
	dir := filepath.Dir(python)
	parts := []string{python, target, stamp(target), contents(filepath.Join(dir, "../pyvenv.cfg"))}
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		for _, prefix := range []string{"PYTHON", "PYENV_", "HOME="} {
			if strings.HasPrefix(variable, prefix) {
				parts = append(parts, variable)
			}
		}
	}
	if filepath.Base(dir) == "shims" {
		if !strings.Contains(filepath.Dir(dir), "pyenv") {
			return "", false
		}
		parts = append(parts, contents(filepath.Join(dir, "../version")), localPythonVersion())
	}
	return digest(parts), true
}

// localPythonVersion returns the nearest .python-version file's contents.
func localPythonVersion() string {
	dir, _ := os.Getwd()
	for {
		version := contents(filepath.Join(dir, ".python-version"))
		if version != "" || dir == filepath.Dir(dir) {
			return version
		}
		dir = filepath.Dir(dir)
	}
}

// contents returns a file's text, or "" if it cannot be read.
func contents(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}
