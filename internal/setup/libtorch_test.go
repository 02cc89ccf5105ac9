package setup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLayouts(t *testing.T) {
	m := newMachine(t)
	plain := m.libtorch("plain [1]", 10)
	wheel := m.libtorch("venv/lib/python3.12/site-packages/torch", 11)
	conda := m.libtorch("conda", 14)
	condaPackage := filepath.Join(conda, "lib/python3.12/site-packages/torch")
	require.NoError(t, os.MkdirAll(condaPackage+"/lib", 0o755))
	require.NoError(t, os.Symlink("../../../../libtorch_cpu.so", condaPackage+"/lib/libtorch_cpu.so"))

	for given, want := range map[string]string{
		plain: plain, wheel: wheel, filepath.Join(m.root, "venv"): wheel, conda: conda, condaPackage: conda,
	} {
		torch, err := inspect(given, "LIBTORCH")
		require.NoError(t, err, given)
		assert.Equal(t, want, torch.Dir)
		assert.False(t, torch.Untested || torch.CUDA)
	}
}

func TestDiscoveryOrder(t *testing.T) {
	m := newMachine(t)
	found := func() string {
		torch, _, err := m.findLibtorch(t.Context())
		require.NoError(t, err)
		return torch.Origin + " " + torch.Version
	}
	m.libtorch("cache/libtorch", 10)
	_, _, err := m.findLibtorch(t.Context())
	require.ErrorContains(t, err, "torchmem setup", "an unfinished install does not count")

	m.write("cache/libtorch/"+installedMark, "")
	assert.Equal(t, "cache 2.10.1", found())
	t.Setenv("CONDA_PREFIX", m.libtorch("conda", 11))
	assert.Equal(t, "CONDA_PREFIX 2.11.1", found())
	m.program("bin/python3", "", `echo '{"torch": "`+m.libtorch("site/torch", 12)+`"}'`)
	assert.Equal(t, "python 2.12.1", found())
	t.Setenv("LIBTORCH", m.libtorch("explicit", 15))
	assert.Equal(t, "LIBTORCH 2.15.1", found())
}

func TestOldLibtorchIsSkippedUnlessNamed(t *testing.T) {
	m := newMachine(t)
	old := m.libtorch("site/torch", 9)
	m.program("bin/python3", "", `echo '{"torch": "`+old+`"}'`)
	t.Setenv("CONDA_PREFIX", m.libtorch("conda", 10))
	torch, skipped, err := m.findLibtorch(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "CONDA_PREFIX", torch.Origin)
	assert.Equal(t, []Skipped{{Dir: old, Origin: "python", Reason: "its version, 2.9.1, is older than 2.10"}}, skipped)

	m.Install = true
	m.program("bin/micromamba", "", "")
	m.write("headless/lib/libtorch_cpu.so", "")
	for dir, want := range map[string]string{
		old: "older than 2.10", m.root + "/absent": "no lib/libtorch_cpu.so", m.root + "/headless": "no C++ headers",
	} {
		t.Setenv("LIBTORCH", dir)
		_, err = m.needLibtorch(t.Context())
		require.ErrorContains(t, err, want)
	}
	assert.Empty(t, m.calls("micromamba"))
}
