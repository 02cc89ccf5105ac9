package setup

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPythonIsAskedOnlyWhenItsPackagesChange(t *testing.T) {
	m := newMachine(t)
	m.program("bin/python3", "", "exec "+m.realProgram("python3")+` -S "$@"`)
	site := filepath.Dir(m.write("site/other.py", ""))
	require.NoError(t, os.Chtimes(site, time.Time{}, time.Now().Add(-time.Hour)))
	t.Setenv("PYTHONPATH", site)
	for range 2 {
		dir, err := m.pythonTorch(t.Context())
		require.NoError(t, err)
		assert.Empty(t, dir)
	}
	assert.Len(t, m.calls("python3"), 1)

	m.write("site/torch/__init__.py", "raise SystemExit('torch must not be imported')")
	for range 2 {
		dir, err := m.pythonTorch(t.Context())
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(site, "torch"), dir)
	}
	assert.Len(t, m.calls("python3"), 2)
}

func TestBrokenPythonHasNoTorch(t *testing.T) {
	m := newMachine(t)
	m.program("bin/python3", "", "exit 127")
	dir, err := m.pythonTorch(t.Context())
	require.NoError(t, err)
	assert.Empty(t, dir)
}

func TestPythonKeyFollowsPyenvAndDistrustsOtherLaunchers(t *testing.T) {
	m := newMachine(t)
	launcher := m.write(".pyenv/shims/python3", "")
	t.Chdir(filepath.Dir(m.write("project/deep/file", "")))
	keys := map[string]bool{}
	for _, file := range []string{"unrelated", ".pyenv/version", "project/.python-version"} {
		m.write(file, "3.12")
		key, ok := pythonKey(launcher)
		require.True(t, ok)
		keys[key] = true
	}
	assert.Len(t, keys, 3)

	_, ok := pythonKey(m.write(".asdf/shims/python3", ""))
	assert.False(t, ok)
}
