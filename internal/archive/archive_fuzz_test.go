package archive

import (
	"archive/zip"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzOpenAndRead(f *testing.F) {
	for _, name := range []string{"linear.pt", "frozen.pt", "setstate.pt", "state_dict.pt", "legacy.pt"} {
		f.Add(fixture(f, name))
	}
	f.Add(zipped(f, zip.Store, model(randomTensors(0, 5, 70)...)...))
	f.Add(zipped(f, zip.Deflate, model(randomTensors(0, 5, 70)...)...))
	f.Fuzz(func(t *testing.T, content []byte) {
		a, err := Open(write(t, content))
		if err != nil {
			require.True(t, errors.Is(err, ErrFormat) || errors.Is(err, ErrCorrupt), "untyped: %v", err)
			return
		}
		defer a.Close()
		for _, r := range a.Tensors() {
			require.True(t, r.Offset >= 0 && r.Size >= 0 && r.Packed >= 0 && r.Packed <= a.Size()-r.Offset, "%+v", r)
			if r.Size > 16<<20 {
				continue
			}
			placed := []Placement{{r, 0}}
			read, streamed := make([]byte, r.Size), make([]byte, r.Size)
			errs := []error{
				a.Plan(placed).Read(t.Context(), read, 0),
				a.Stream(t.Context(), placed, func(at int64, chunk []byte) error { copy(streamed[at:], chunk); return nil }),
				a.Verify(t.Context(), []Record{r}),
			}
			if errors.Join(errs...) == nil {
				require.Equal(t, r.CRC, crc32.ChecksumIEEE(read))
				require.Equal(t, read, streamed)
				continue
			}
			for _, err := range errs {
				require.ErrorIs(t, err, ErrCorrupt)
			}
		}
	})
}
