package format_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/format"
	"github.com/torchmem/torchmem/torchbind"
)

// viewed is the output of tools/read_snapshot.py.
type viewed struct {
	Stats, Trace, Memory, Segments string
	TracePlot                      string `json:"trace_plot"`
	SegmentPlot                    string `json:"segment_plot"`
	Opcodes                        []string
	Snapshot                       struct {
		Segments []struct {
			Device    int
			Address   uint64
			Total     int64 `json:"total_size"`
			Allocated int64 `json:"allocated_size"`
		}
		Traces [][]struct{ Action string } `json:"device_traces"`
	}
}

// browserOpcodes are among those that the viewer's JavaScript knows. See Note [Pickle].
var browserOpcodes = []string{
	"PROTO", "STOP", "MARK", "EMPTY_LIST", "APPENDS", "EMPTY_DICT", "SETITEMS", "BININT", "LONG1", "BINUNICODE",
	"LONG_BINPUT", "LONG_BINGET",
}

func view(t *testing.T, r *report.Report) (v viewed) {
	const noTorch = 3
	path := save(t, format.Snapshot, r)
	for _, python := range []string{filepath.Join(os.Getenv("LIBTORCH"), "bin", "python3"), "python3"} {
		if _, err := exec.LookPath(python); err != nil {
			continue
		}
		out, err := exec.CommandContext(t.Context(), python, "../../../tools/read_snapshot.py", path).Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			if exit.ExitCode() == noTorch {
				continue
			}
			t.Log(string(exit.Stderr))
		}
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(out, &v))
		require.Subset(t, browserOpcodes, v.Opcodes)
		return v
	}
	t.Skip("needs a python3 with torch, on PATH or in $LIBTORCH/bin")
	return v
}

func TestMemoryVizReadsTheSnapshot(t *testing.T) {
	v := view(t, sample("é\xff"))
	require.Contains(t, v.Stats, "segments: 2\ntotal_reserved: 80.0MiB\ntotal_allocated: 64.0MiB\ntotal_free: 16.0MiB")
	require.Contains(t, v.Trace, "Device 1 ")
	require.Contains(t, v.Trace, "d = c[0:8.0MiB]\ndel d # 8.0MiB\n")
	require.Contains(t, v.Trace, "= c[20971520:8.0MiB]\nTOTAL MEM", "it ends at the peak")
	require.Contains(t, strings.ReplaceAll(v.Memory, "é\uFFFD", ""),
		"active_allocated;:0:self.body;:0:self.body.conv;net.py:30:forward;net.py:12:step;:0:aten::conv2d 16777216\n")
	require.Contains(t, v.Segments, "seg_139637976727552;active_allocated;:0:weights 41943040\n")
	require.Contains(t, v.TracePlot, "Active Memory Timeline")
	require.Contains(t, v.SegmentPlot, "Allocator State History")
	require.Equal(t, 1, v.Snapshot.Segments[0].Device)
}

func TestSnapshotJoinsExpandableSegments(t *testing.T) {
	r := sample("")
	rounded := alloc(0, 30, torchbind.PurposeOperator, nil)
	rounded.Requested -= mib
	r.Events = []torchbind.Event{
		event(torchbind.EventSegmentAlloc, 0, 20), event(torchbind.EventSegmentAlloc, 20, 80), rounded,
		event(torchbind.EventSegmentFree, 40, 20), alloc(60, 5, torchbind.PurposeOperator, nil),
	}
	v := view(t, r)
	require.Contains(t, v.Stats, "segments: 2\ntotal_reserved: 80.0MiB\ntotal_allocated: 34.0MiB")
	require.Equal(t, uint64(base+60*mib), v.Snapshot.Segments[1].Address)
	require.Equal(t, int64(30*mib), v.Snapshot.Segments[0].Allocated)
	require.Equal(t, "segment_unmap", v.Snapshot.Traces[1][3].Action)
}

func TestSnapshotOfAFailedRunEndsAtTheRefusal(t *testing.T) {
	r := sample("")
	r.Device, r.OutOfMemory = "cpu", &report.OutOfMemory{}
	r.Events = append(r.Events, torchbind.Event{Kind: torchbind.EventOutOfMemory, Requested: 3 << 30}, event(torchbind.EventFree, 0, 40))
	v := view(t, r)
	require.Contains(t, v.Trace, "Device 0 ")
	require.Contains(t, v.Trace, "raise OutOfMemoryError # 3.0GiB requested")
	require.Contains(t, v.Stats, "total_allocated: 40.0MiB")
}

func TestSnapshotWritesEachStackOnce(t *testing.T) {
	r := sample("")
	r.Events = slices.Concat(r.Events[:3], slices.Repeat(r.Events[3:], 100))
	require.Equal(t, 1, strings.Count(string(encode(t, format.Snapshot, r)), "aten::conv2d"))
}

func TestSnapshotPassesOverAPeakDuringTheLoad(t *testing.T) {
	r := sample("")
	r.Events = append([]torchbind.Event{
		event(torchbind.EventSegmentAlloc, 100, 90), alloc(100, 90, torchbind.PurposeWeights, nil), event(torchbind.EventFree, 100, 90),
	}, r.Events...)
	require.Contains(t, view(t, r).Stats, "total_reserved: 170.0MiB\ntotal_allocated: 64.0MiB")
}
