package setup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

var fakeSource = fstest.MapFS{"CMakeLists.txt": {Data: []byte("project")}, "csrc/a.cpp": {Data: []byte("int a;")}}

// machine is a host whose PATH holds only the fake programs that a test gives it.
type machine struct {
	*host
	t    *testing.T
	root string
	path string // the real PATH, for the fakes' own use
}

func newMachine(t *testing.T) *machine {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	m := &machine{host: &host{cache: filepath.Join(root, "cache")}, t: t, root: root, path: os.Getenv("PATH")}
	for name := range strings.FieldsSeq("LIBTORCH TORCHMEM_SHIM CONDA_PREFIX CONDA_EXE MAMBA_EXE CUDA_HOME CXX") {
		t.Setenv(name, "")
	}
	t.Setenv("TORCHMEM_CACHE", m.cache)
	t.Setenv("PATH", filepath.Join(root, "bin"))
	url := pipZipapp
	t.Cleanup(func() { pipZipapp = url })
	pipZipapp = "" // no test may reach the network
	return m
}

// write creates a file under the machine's root and returns its path.
func (m *machine) write(name, text string) string {
	path := filepath.Join(m.root, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(m.t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// program creates a shell script that answers --version, and logs any other call before it runs body.
func (m *machine) program(name, version, body string) string {
	return m.write(name, fmt.Sprintf("#!/bin/sh\nPATH='%s'\n[ \"$1\" = --version ] && echo '%s' && exit\n"+
		"echo $* >>'%s/%s.calls'\n%s\n", m.path, version, m.root, filepath.Base(name), body))
}

// calls returns the arguments of each call to a fake program.
func (m *machine) calls(name string) []string {
	return strings.FieldsFunc(contents(filepath.Join(m.root, name+".calls")), func(r rune) bool { return r == '\n' })
}

// toolchain creates a compiler, a CMake, and a make that builds an empty shim.
func (m *machine) toolchain() {
	m.program("bin/c++", "c++ 12", "")
	m.program("bin/cmake", "cmake version 3.25.1", `mkdir -p "$4"`)
	m.program("bin/make", "GNU Make 4.3", `sleep 0.1; : >"$2/libtorchmem.so"`)
}

// libtorch creates libtorch 2.minor in dir and returns its path.
func (m *machine) libtorch(dir string, minor int) string {
	m.write(dir+"/lib/libtorch_cpu.so", "")
	m.write(dir+"/include/torch/script.h", "")
	m.write(dir+"/include/torch/csrc/api/include/torch/version.h", fmt.Sprintf(
		"#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR %d\n#define TORCH_VERSION_PATCH 1\n", minor))
	return filepath.Join(m.root, dir)
}

// realProgram returns the path of a program in the real PATH, or skips the test.
func (m *machine) realProgram(name string) string {
	fake := os.Getenv("PATH")
	m.t.Setenv("PATH", m.path)
	defer m.t.Setenv("PATH", fake)
	path, err := exec.LookPath(name)
	if err != nil {
		m.t.Skip(err)
	}
	return path
}
