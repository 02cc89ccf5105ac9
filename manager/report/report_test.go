package report_test

import (
	"path/filepath"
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

func stagesByName(r *report.Report) map[string]report.Stage {
	at := map[string]report.Stage{}
	for _, stage := range r.Stages {
		at[stage.Name] = stage
	}
	return at
}

func TestEachRowAndEachReleaseIsMeasured(t *testing.T) {
	onEachPath(t, func(t *testing.T, device *torchbind.Device, managed bool) {
		const batch, width = 64, 2048
		const tensor = 4 * batch * width
		model := fixture.Synthetic(t, fixture.Spec{Layers: 4, Width: width})
		r, err := report.Run(t.Context(), report.Options{Device: device.String(), Path: model.Path, Managed: managed,
			Arguments: func(torchbind.Method) ([]any, error) { return []any{model.Input(batch, 1)}, nil }})
		require.NoError(t, err)
		require.True(t, r.RunsAgain)
		at := stagesByName(r)
		called := at["call 3"].Account
		require.Equal(t, model.Bytes, called[report.Weights])
		require.Zero(t, called[report.Activations])
		require.Equal(t, device.IsCUDA(), called[report.Workspaces] > 0)
		require.Equal(t, device.IsCUDA() && managed, called[report.Graphs] > 0)
		require.Equal(t, device.IsCUDA() && managed, at["call 3"].Pinned >= model.Bytes)
		if !managed {
			require.Subset(t, called, report.Account{report.Inputs: tensor, report.Outputs: tensor})
			require.Equal(t, report.Release{Step: "free tensors", Allocated: tensor, Process: r.Release[0].Process}, r.Release[0])
		}
		// The remainder is the check on the other rows: were one missing or counted twice, it would jump with the load.
		require.InDelta(t, at["context"].Account[report.Unattributed], at["load"].Account[report.Unattributed], float64(model.Bytes/4))

		var returned int64
		for _, step := range r.Release[:len(r.Release)-1] {
			returned += step.Reserved
		}
		require.Zero(t, r.Timeline[len(r.Timeline)-1].Reserved)
		require.GreaterOrEqual(t, returned, model.Bytes)
		require.Equal(t, "process exit", r.Release[len(r.Release)-1].Step)
		fixture.RequireNothingHeld(t, device)
	})
}

func TestALargeEmbeddingIsExplained(t *testing.T) {
	path := filepath.Join(filepath.Dir(fixture.Benchmarks(t)[0].Path), "text_lstm.pt")
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		r, err := report.Run(t.Context(), report.Options{Device: device.String(), Path: path, Iterations: 5,
			Arguments: func(torchbind.Method) ([]any, error) {
				return []any{torchbind.FromSlice(make([]int64, 128), 1, 128)}, nil
			}})
		require.NoError(t, err)
		block := int64(416 << 20) // 256 MiB and five eighths
		if device.IsCUDA() {
			block = 404 << 20
		}
		rounding := finding(t, r, "rounding")
		require.Equal(t, block-352504*300*4, rounding.Bytes)
		require.Contains(t, rounding.Text, "A tensor of 403.4 MiB")
		require.Zero(t, r.Growth.BytesPerCall)
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]report.Options{
		`no what-if "gradient"; choose from gradients`: {WhatIfs: []string{"gradient"}},
		"cannot be negative":                           {Iterations: -1},
	} {
		_, err := report.Run(t.Context(), options)
		require.ErrorIs(t, err, torchbind.ErrArgument)
		require.ErrorContains(t, err, want)
	}
}

func TestAModelThatKeepsItsInputsLeaks(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		c := fixture.Get(t, "state_collects_inputs")
		r, err := report.Run(t.Context(), report.Options{Device: device.String(), Path: c.Path, Iterations: 12,
			Arguments: func(torchbind.Method) ([]any, error) { return c.Calls[0].Args, nil }})
		require.NoError(t, err)
		require.EqualValues(t, 4*2*8, r.Growth.BytesPerCall)
		require.Equal(t, report.Inputs, r.Growth.Sites[0].Kind)
	})
}

func TestHiddenWeightsAreNamed(t *testing.T) {
	device, c := fixture.CPU(t), fixture.FromZoo(t, "quantized_deep")
	for _, managed := range []bool{false, true} {
		r, err := report.Run(t.Context(), report.Options{Device: "cpu", Path: c.Path, Managed: managed,
			Arguments: func(torchbind.Method) ([]any, error) { return c.Calls[0].Args, nil }})
		require.NoError(t, err)
		at := stagesByName(r)
		for _, stage := range []string{"load", "call 3", "emptyCache"} {
			require.InEpsilon(t, c.WeightsBytes, at[stage].Account[report.Weights], 0.01, stage)
		}
		require.Zero(t, at["unload"].Account[report.Weights])
		require.Greater(t, r.PeakBytes, c.WeightsBytes)
		// Were they counted in the C heap too, the remainder would fall by their size.
		require.InDelta(t, at["context"].Account[report.Unattributed], at["load"].Account[report.Unattributed], float64(c.WeightsBytes/2))
		fixture.RequireNothingHeld(t, device)
	}
}
