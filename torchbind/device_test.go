package torchbind_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

const mib = 1 << 20

func stats(t *testing.T, device *torchbind.Device) torchbind.Stats {
	t.Helper()
	s, err := device.Stats()
	require.NoError(t, err)
	return s
}

func TestAMissingDeviceIsAnError(t *testing.T) {
	for _, name := range []string{"cuda:99", "gpu", "", "cuda:-1", "cuda:"} {
		_, err := torchbind.OpenDevice(name)
		require.ErrorIs(t, err, torchbind.ErrNoDevice, name)
	}
}

func TestMemoryIsCountedAndReturnedToTheSystem(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		const size = 128 * mib
		fixture.RequireReleased(t, device)
		require.NoError(t, device.ResetAccumulatedStats())
		require.NoError(t, device.ResetPeakStats())
		tensor, err := device.Upload(t.Context(), torchbind.FromSlice(make([]float32, size/4)))
		require.NoError(t, err)
		s := stats(t, device)
		require.Equal(t, []int64{size, size, 1, 1}, []int64{s.Allocated, s.PeakAllocated, s.Allocations, s.SystemAllocations})

		require.NoError(t, tensor.Close())
		s = stats(t, device)
		require.Zero(t, s.Allocated)
		require.GreaterOrEqual(t, s.Reserved, int64(size))
		before, err := sysmem.Process(device.UUID())
		require.NoError(t, err)
		require.NoError(t, device.EmptyCache())
		after, err := sysmem.Process(device.UUID())
		require.NoError(t, err)
		require.GreaterOrEqual(t, before-after, int64(size-2*mib))
		require.Equal(t, int64(size), stats(t, device).PeakAllocated)

		require.NoError(t, device.ResetPeakStats())
		require.NoError(t, device.ResetAccumulatedStats())
		require.Zero(t, stats(t, device))
	})
}

func TestTheCapRefusesAnAllocation(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		s := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 256})
		model := load(t, device, s.Path)
		require.NoError(t, device.SetMemoryCap(100*mib))
		t.Cleanup(func() { require.NoError(t, device.SetMemoryCap(torchbind.NoCap)) })
		require.NoError(t, device.EmptyCache())
		require.NoError(t, device.ResetPeakStats())

		// The input fits, and the first activation does not.
		_, err := model.Call(t.Context(), torchbind.FromSlice(make([]float32, 60*mib/4), 60*mib/4/256, 256))
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		require.LessOrEqual(t, stats(t, device).PeakReserved, int64(100*mib))
		x := s.Input(2, 1)
		got, err := model.Call(t.Context(), x)
		require.NoError(t, err)
		fixture.RequireClose(t, got, s.Want(x), 1e-4)
	})
}

func TestSettings(t *testing.T) {
	before, err := torchbind.CurrentSettings()
	require.NoError(t, err)
	require.Equal(t, torchbind.Settings{Threads: before.Threads, CuDNNTF32: true}, before, "libtorch's defaults")
	t.Cleanup(func() { require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { *s = before })) })

	want := torchbind.Settings{Threads: before.Threads + 1, MatmulTF32: true, CuDNNBenchmark: true, Executor: torchbind.Interpreter}
	require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { *s = want }))
	require.ErrorIs(t, torchbind.Configure(func(s *torchbind.Settings) { s.Threads = 0 }), torchbind.ErrArgument)
	got, err := torchbind.CurrentSettings()
	require.NoError(t, err)
	require.Equal(t, want, got)
}
