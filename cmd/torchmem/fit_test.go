package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
)

func TestFitPredictsAndVerifies(t *testing.T) {
	// A sample takes 1 KiB in each of the input and a layer's two tensors.
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 256})
	args := []string{"fit", model.Path, "-i", "2x256", "--device", "cpu", "--budget", "3328KiB", "--batch", "64", "--verify"}
	got := decode[fitted](t, args...)
	require.Equal(t, 1024, got.Largest.Batch)
	require.Len(t, got.Predictions, 2)
	require.Equal(t, model.Bytes+64*3<<10, got.Predictions[0].Peak)
	require.Zero(t, *got.Predictions[1].Error)
	require.True(t, *got.RanCapped)
	require.Contains(t, succeed(t, args...), "The largest batch that fits 3.2 MiB is 1024.")
	require.Contains(t, succeed(t, "fit", model.Path, "-i", "2x256", "--budget", "1KiB"), "No batch fits")

	sequence := decode[fitted](t, "fit", model.Path, "-i", "5x2x256", "--device", "cpu", "--batch-dim", "1")
	require.Equal(t, []string{"5xNx256"}, sequence.Inputs)
	require.Equal(t, model.Bytes+20*5*3<<10, sequence.Predictions[2].Peak)
}

func TestFitNamesBadInput(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 8}).Path
	for want, args := range map[string][]string{
		"refuses other batch sizes": {"-i", "8:float32"},
		"no input is a tensor":      {"-i", "1x8", "--batch-dim", "none"},
		"has no dimension 2":        {"-i", "1x8", "--batch-dim", "2"},
		"a dimension from 0":        {"-i", "1x8", "--batch-dim", "-1"},
		"whole number from 1":       {"-i", "1x8", "--batch", "0"},
		"cannot be multiplied":      {"-i", "1x9"},
	} {
		stdout, stderr, status := command(t, append([]string{"fit", model}, args...)...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}
