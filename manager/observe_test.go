package manager_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestAnObserverHearsOfCallsUntilItStops(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{})
	h.add("a")
	var calls []manager.Call
	stop := h.Observe(manager.Observer{Called: func(c manager.Call) { calls = append(calls, c) }})
	h.call("a", "a")
	_, err := h.InferMethod(t.Context(), "a", "missing")
	require.ErrorIs(t, err, torchbind.ErrArgument)
	stop()
	h.call("a")

	require.Len(t, calls, 3)
	for i, hit := range []bool{false, true} {
		require.Equal(t, "a", calls[i].Model)
		require.Equal(t, hit, calls[i].Hit)
		require.NoError(t, calls[i].Err)
		require.Less(t, calls[i].Queued, calls[i].Total)
	}
	require.ErrorIs(t, calls[2].Err, torchbind.ErrArgument)
	require.Equal(t, calls[2].Total, calls[2].Queued, "it never started")
}

func TestDescribeLeavesTheWeightsWhereTheyAre(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{})
	h.add("a")
	info, err := h.Describe(t.Context(), "a")
	require.NoError(t, err)
	_, err = info.Method("forward")
	require.NoError(t, err)
	require.GreaterOrEqual(t, info.WeightsBytes, unit(h.device))
	require.Empty(t, h.resident())

	_, err = h.Describe(t.Context(), "b")
	require.ErrorIs(t, err, manager.ErrNotFound)
}
