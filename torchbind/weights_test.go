package torchbind_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func TestWeightsAddUpWhetherPagedOrNot(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) {
			model, err := device.Load(t.Context(), c.Path)
			require.NoError(t, err)
			defer model.Close()
			file, err := torchbind.OpenFile(c.Path)
			require.NoError(t, err)
			defer file.Close()
			paged, err := device.LoadPaged(t.Context(), file, torchbind.PagingOptions{})
			require.NoError(t, err)
			defer paged.Close()

			want, err := model.Weights(t.Context())
			require.NoError(t, err)
			got, err := paged.Weights()
			require.NoError(t, err)
			var total int64
			for i, w := range got {
				total += w.Bytes
				require.True(t, c.Stateful || !w.Writable, w.Name)
				got[i].Paged = false
			}
			require.Equal(t, want, got)
			require.Equal(t, paged.Info().WeightsBytes, total)

			require.NoError(t, model.Close())
			require.NoError(t, paged.Close())
			_, err = model.Weights(t.Context())
			require.ErrorIs(t, err, torchbind.ErrClosed)
			_, err = paged.Weights()
			require.ErrorIs(t, err, torchbind.ErrClosed)
		})
	})
}
