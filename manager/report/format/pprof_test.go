package format_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/viewer"
	"github.com/torchmem/torchmem/manager/report/format"
)

func TestGoToolPprofReadsTheProfile(t *testing.T) {
	path := save(t, format.Pprof, sample(""))
	top := viewer.Pprof(t, path, "-top")
	require.Contains(t, top, "Type: inuse_space")
	require.Contains(t, top, "of 64MB total")
	require.Contains(t, top, "16MB 25.00% aten::conv2d")
	require.Contains(t, top, "24MB 37.50% self.body")
	require.Contains(t, viewer.Pprof(t, path, "-top", "-lines"), "8MB 12.50% net.py:step /src/net.py:13")
	require.Contains(t, viewer.Pprof(t, path, "-traces"), "16MB aten::conv2d net.py:step net.py:forward self.body.conv self.body")
	require.Contains(t, viewer.Pprof(t, path, "-top", "-tagfocus=kind=activations"), "accounting for 24MB")

	all := viewer.Pprof(t, path, "-top", "-sample_index=alloc_space")
	require.Contains(t, all, "of 72MB total")
	require.Contains(t, all, "16MB 22.22% aten::relu")
	require.Contains(t, viewer.Pprof(t, path, "-top", "-sample_index=alloc_objects"), "2 50.00% aten::relu")
}

func TestASavedReportGivesOnlyThePeak(t *testing.T) {
	r := sample("")
	r.Events = nil
	raw := viewer.Pprof(t, save(t, format.Pprof, r), "-raw")
	require.Contains(t, raw, "Samples: inuse_objects/count inuse_space/bytes[dflt] 1 41943040:")
	require.ErrorIs(t, format.Snapshot(new(strings.Builder), r), format.ErrNoEvents)
}
