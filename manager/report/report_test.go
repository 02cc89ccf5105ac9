package report_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

func TestStagesAddUp(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		const batch, width = 64, 1024
		const tensor = 4 * batch * width
		model := fixture.Synthetic(t, fixture.Spec{Layers: 3, Width: width})
		for range 2 { // a model loads and runs again after release
			r, err := report.Run(t.Context(), report.Options{Device: device.String(), Path: model.Path, Calls: 2,
				Arguments: func(torchbind.Method) ([]any, error) { return []any{torchbind.Named("x", model.Input(batch, 1))}, nil }})
			require.NoError(t, err)
			require.Equal(t, model.Bytes, r.WeightsBytes)
			var names []string
			at := map[string]report.Stage{}
			for _, stage := range r.Stages {
				names, at[stage.Name] = append(names, stage.Name), stage
			}
			require.Equal(t, []string{
				"start", "context", "load", "inputs", "call 1", "call 2", "outputs freed", "emptyCache", "unload", "release",
			}, names)

			workspace := at["unload"].Allocated
			require.Equal(t, device.IsCUDA(), workspace > 0)
			require.Equal(t, model.Bytes, at["load"].Allocated)
			require.Equal(t, model.Bytes+tensor, at["inputs"].Allocated)
			require.Equal(t, model.Bytes+2*tensor+workspace, at["call 2"].Allocated)
			require.GreaterOrEqual(t, at["call 2"].Peak, at["call 2"].Allocated+tensor)
			require.Equal(t, model.Bytes+tensor+workspace, at["outputs freed"].Allocated)
			require.Less(t, *at["release"].Process, *at["emptyCache"].Process-model.Bytes*3/4)
			fixture.RequireNothingHeld(t, device)
		}
	})
}

func TestAFailedStageIsNamedAndLeavesNothing(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 8})
	_, err := report.Run(t.Context(), report.Options{Device: "cpu", Path: model.Path,
		Arguments: func(torchbind.Method) ([]any, error) { return []any{torchbind.FromSlice([]float32{1})}, nil }})
	require.ErrorContains(t, err, "call 1: ")
	fixture.RequireReleased(t, fixture.CPU(t))
}
