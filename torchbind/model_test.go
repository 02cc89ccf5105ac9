package torchbind_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func load(t *testing.T, device *torchbind.Device, path string) *torchbind.Model {
	t.Helper()
	model, err := device.Load(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func TestEveryKindOfModelGivesPyTorchsAnswer(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) {
			model := load(t, device, c.Path)
			require.Equal(t, c.Stateful, model.Info().State != "", model.Info().State)
			require.Equal(t, c.WeightsBytes, model.Info().WeightsBytes)
			if c.Replayable {
				require.Empty(t, model.Info().Methods[0].NoReplay)
			}
			for _, failure := range c.Failures {
				_, err := model.CallMethod(t.Context(), failure.Method, failure.Args...)
				require.Error(t, err)
				t.Log(err)
			}
			for _, call := range c.Calls {
				got, err := model.CallMethod(t.Context(), call.Method, call.Args...)
				require.NoError(t, err)
				c.Check(t, device, call, got)
			}
		})
	})
}
