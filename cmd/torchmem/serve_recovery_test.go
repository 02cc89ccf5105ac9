package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/servetest"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

// It reads the whole GPU's memory, so nothing else may run there. On the CPU, the loss of the device is only reported.
func TestServeRecoversForResNet50(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		models, embedding, dir := fixture.Benchmarks(t), fixture.Get(t, "embedding"), t.TempDir()
		resnet := models[slices.IndexFunc(models, func(m bench.Model) bool { return m.Name == "image_resnet50" })]
		for name, path := range map[string]string{"resnet.pt": resnet.Path, "fatal.pt": embedding.Path} {
			path, err := filepath.Abs(path)
			require.NoError(t, err)
			require.NoError(t, os.Symlink(path, filepath.Join(dir, name)))
		}
		workload, err := bench.NewWorkload(t.Context(), device, resnet)
		require.NoError(t, err)
		free := func() int64 {
			if !device.IsCUDA() {
				return 0
			}
			bytes, err := sysmem.NewGPU(device.UUID()).Free()
			require.NoError(t, err)
			return bytes
		}
		atFirst := free()
		requireHeld := func(want bool) {
			held := atFirst - free()
			require.Equal(t, want && device.IsCUDA(), held > 16<<20, "NVML shows %d MiB held", held>>20)
		}

		s := servetest.Start(t, os.Args[0], dir, "--device", device.String(), "--threads=0", "--budget=2GiB", "--release-after=2s")
		calls := 0
		call := func(after string) {
			began := time.Now()
			outputs, err := s.Client.Call(t.Context(), "grpc", "resnet", workload.Input(calls)...)
			t.Logf("the next request after %s took %.2f s", after, time.Since(began).Seconds())
			require.NoError(t, err)
			fixture.RequireClose(t, outputs[0], workload.Wants[calls], bench.Tolerance)
			requireHeld(true)
			calls++
		}
		s.Stats()
		requireHeld(false)
		call("the start")

		_, err = s.Client.Call(t.Context(), "grpc", "fatal", embedding.Failures[0].Args...)
		require.ErrorContains(t, err, torchbind.ErrDeviceLost.Error())
		call("a fatal error")
		require.False(t, running(s.Worker(1)))

		s.Worker(3)
		require.Equal(t, 1.0, s.Metric(`torchmem_worker_restarts_total{cause="release"}`))
		requireHeld(false)
		call("an idle release")
		require.NoError(t, s.Stop())
	})
}
