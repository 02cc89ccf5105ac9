package setup

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDiagnoseListsEveryProblemOfABareMachine(t *testing.T) {
	m := newMachine(t)
	report := m.diagnose(t.Context(), fakeSource)
	require.Len(t, report.Problems, 4)
	for i, want := range []string{"libtorch", "C++ compiler", "CMake", "micromamba"} {
		assert.Contains(t, report.Problems[i].What, want)
		assert.NotEmpty(t, report.Problems[i].Cure)
	}
}

func TestDiagnoseBeforeAndAfterABuild(t *testing.T) {
	m := readyMachine(t)
	report := m.diagnose(t.Context(), fakeSource)
	assert.Equal(t, []Problem{{What: "the shim is not built yet", Cure: "run `torchmem setup`"}}, report.Problems)
	assert.Equal(t, "cmake version 3.25.1", report.CMake.Version)
	assert.Empty(t, m.calls("cmake"))

	path, err := m.shim(t.Context(), fakeSource)
	require.NoError(t, err)
	report = m.diagnose(t.Context(), fakeSource)
	assert.Equal(t, path, report.Shim)
	text, err := json.Marshal(report)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"shim_built":true,"problems":[],"warnings":[]`)
}

func TestDiagnoseWarnsOfANewLibtorchAndAnUnusedGPU(t *testing.T) {
	m := readyMachine(t)
	m.driver.present = true
	t.Setenv("LIBTORCH", m.libtorch("new", 15))
	warnings := m.diagnose(t.Context(), fakeSource).Warnings
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0].What, "2.15.1 is newer")
	assert.Contains(t, warnings[1].What, "without CUDA")
}
