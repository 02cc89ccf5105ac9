package format_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/viewer"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/format"
	"github.com/torchmem/torchmem/torchbind"
)

func TestEachFormatShowsAMeasuredPeak(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		input := torchbind.FromSlice(make([]float32, 64*256), 64, 256)
		const spike = 64 * 4 * 64 * 256 // the model repeats its input 64 times
		held, err := device.Upload(t.Context(), input)
		require.NoError(t, err)
		defer held.Close()
		r, err := report.Run(t.Context(), report.Options{
			Device: device.String(), Path: "../testdata/spike_traced.pt",
			Arguments: func(torchbind.Method) ([]any, error) { return []any{input}, nil },
		})
		require.NoError(t, err)
		line := r.PeakSites[0].Line

		t.Run("page", func(t *testing.T) {
			require.Contains(t, browse(t, r).ByLine, fmt.Sprintf("tools/planted.py:%d forward: 4.0 MiB", line))
		})
		t.Run("pprof", func(t *testing.T) {
			top := viewer.Pprof(t, save(t, format.Pprof, r), "-top", "-lines", "-unit=B")
			require.Contains(t, top, fmt.Sprintf("of %dB total", r.PeakBytes))
			require.Contains(t, top, fmt.Sprintf("tools/planted.py:%d", line))
		})
		t.Run("snapshot", func(t *testing.T) {
			v := view(t, r)
			var allocated int64
			for _, segment := range v.Snapshot.Segments {
				allocated += segment.Allocated
			}
			require.Equal(t, r.PeakBytes, allocated, "it includes the tensor from before the report")
			require.Contains(t, v.Memory, fmt.Sprintf("planted.py:%d:forward;:0:aten::repeat %d\n", line, spike))
		})
	})
}
