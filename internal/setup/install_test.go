package setup

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNothingIsInstalledUnlessAllowed(t *testing.T) {
	m := newMachine(t)
	m.program("bin/micromamba", "", "")
	_, err := m.shim(t.Context(), fakeSource)
	var problem *Problem
	require.ErrorAs(t, err, &problem)
	assert.Contains(t, problem.Cure, "torchmem setup")
	assert.Empty(t, m.calls("micromamba"))
}

func TestCondaInstallsLibtorchAndToolsOnce(t *testing.T) {
	for build, d := range map[string]driver{"cpu": {}, "cuda": {present: true}} {
		t.Run(build, func(t *testing.T) {
			m := newMachine(t)
			m.Install, m.driver = true, d
			m.libtorch("forge/libtorch", 14)
			m.program("forge/tools/bin/cmake", "cmake version 4.1.0", `mkdir -p "$4"`)
			m.program("forge/tools/bin/ninja", "1.13", `: >"$2/libtorchmem.so"`)
			m.program("bin/g++", "g++", "")
			m.program("bin/mamba", "", `cp -r "`+m.root+`/forge/${5##*/}" "$5"`)
			m.write("cache/libtorch/left-by-a-killed-install", "")

			for range 2 {
				_, err := m.shim(t.Context(), fakeSource)
				require.NoError(t, err)
			}
			calls := m.calls("mamba")
			require.Len(t, calls, 2)
			assert.Contains(t, calls[0], "--override-channels -c conda-forge libtorch[version='>=2.10,<2.15',build='"+build)
			assert.Contains(t, m.calls("cmake")[0], "-G Ninja")
		})
	}
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	m := newMachine(t)
	m.Install = true
	_, err := m.needLibtorch(t.Context())
	require.ErrorContains(t, err, "no micromamba, mamba, conda or python3")

	m.program("bin/conda", "", `mkdir "$5"; echo network is down; exit 1`)
	_, err = m.needLibtorch(t.Context())
	require.ErrorContains(t, err, "network is down")
	assert.NoDirExists(t, filepath.Join(m.cache, "libtorch"))
}

// fakePip is a script's body that copies a wheel's contents into pip's --target.
func (m *machine) fakePip() string {
	return `while [ "$1" != --target ]; do shift || exit; done; cp -r "` + m.libtorch("wheel/torch", 13) + `" "$2"`
}

func TestWheelSuitsTheDriver(t *testing.T) {
	for want, d := range map[string]driver{
		"/whl/cpu torch>=2.10,<2.15$":  {},
		"/libtorch torch>=2.10,<2.15$": {present: true, major: 580},
		"/whl/cu126$":                  {present: true, major: 550},
	} {
		t.Run(fmt.Sprint("driver ", d.major), func(t *testing.T) {
			m := newMachine(t)
			m.Install, m.driver = true, d
			python := m.program("python", "", m.fakePip())
			m.program("bin/python3", "", `[ "$2" = venv ] && mkdir -p "$3/bin" && cp `+python+` "$3/bin"`)

			torch, err := m.needLibtorch(t.Context())
			require.NoError(t, err)
			assert.Equal(t, filepath.Join(m.cache, "libtorch/torch"), torch.Dir)
			assert.Regexp(t, want, m.calls("python")[0])
		})
	}
}

func TestPythonWithoutVenvDownloadsPip(t *testing.T) {
	m := newMachine(t)
	m.Install = true
	m.program("bin/python3", "", `case $1 in *.pyz) exec sh "$@" ;; *) exit 1 ;; esac`)
	pip := m.fakePip()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/pip.pyz" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, pip)
	}))
	defer server.Close()

	pipZipapp = server.URL + "/gone"
	_, err := m.needLibtorch(t.Context())
	require.ErrorContains(t, err, "python3-venv")

	pipZipapp = server.URL + "/pip.pyz"
	torch, err := m.needLibtorch(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "2.13.1", torch.Version)
}
