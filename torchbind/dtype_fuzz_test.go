package torchbind_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func FuzzParseDType(f *testing.F) {
	for _, seed := range []string{"float32", "torch.LONG", "bf16", "", "torch.", "dtype(12)", "\x1b[2J"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		dtype, err := torchbind.ParseDType(name)
		if err != nil {
			require.ErrorContains(t, err, "float32", "it lists the choices")
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		require.Positive(t, dtype.Size())
		for _, same := range []string{dtype.String(), "torch." + dtype.String(), strings.ToUpper(dtype.String())} {
			again, err := torchbind.ParseDType(same)
			require.NoError(t, err)
			require.Equal(t, dtype, again)
		}
	})
}
