package format_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/report/format"
)

// pprof runs the real tool, which must not complain, and gives its output with single spaces.
func pprof(t *testing.T, path string, args ...string) string {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs go on PATH")
	}
	command := exec.CommandContext(t.Context(), "go", append(append([]string{"tool", "pprof"}, args...), path)...)
	var stderr strings.Builder
	command.Stderr = &stderr
	out, err := command.Output()
	require.NoError(t, err, stderr.String())
	require.Empty(t, stderr.String())
	return strings.Join(strings.Fields(string(out)), " ")
}

func TestGoToolPprofReadsTheProfile(t *testing.T) {
	path := save(t, format.Pprof, sample(""))
	top := pprof(t, path, "-top")
	require.Contains(t, top, "Type: inuse_space")
	require.Contains(t, top, "of 64MB total")
	require.Contains(t, top, "16MB 25.00% aten::conv2d")
	require.Contains(t, top, "24MB 37.50% self.body")
	require.Contains(t, pprof(t, path, "-top", "-lines"), "8MB 12.50% net.py:step /src/net.py:13")
	require.Contains(t, pprof(t, path, "-traces"), "16MB aten::conv2d net.py:step net.py:forward self.body.conv self.body")
	require.Contains(t, pprof(t, path, "-top", "-tagfocus=kind=activations"), "accounting for 24MB")

	all := pprof(t, path, "-top", "-sample_index=alloc_space")
	require.Contains(t, all, "of 72MB total")
	require.Contains(t, all, "16MB 22.22% aten::relu")
	require.Contains(t, pprof(t, path, "-top", "-sample_index=alloc_objects"), "2 50.00% aten::relu")
}

func TestASavedReportGivesOnlyThePeak(t *testing.T) {
	r := sample("")
	r.Events = nil
	raw := pprof(t, save(t, format.Pprof, r), "-raw")
	require.Contains(t, raw, "Samples: inuse_objects/count inuse_space/bytes[dflt] 1 41943040:")
	require.ErrorIs(t, format.Snapshot(new(strings.Builder), r), format.ErrNoEvents)
}
