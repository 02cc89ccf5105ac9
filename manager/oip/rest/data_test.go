package rest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// The hard numbers are those next to halfway between two float32s.
func TestPlainNumbersRoundAsStrconvDoes(t *testing.T) {
	random, taken := rand.New(rand.NewPCG(1, 2)), 0
	for range 100_000 {
		low := float32(random.NormFloat64() * math.Pow10(random.IntN(24)-6))
		halfway := (float64(low) + float64(math.Nextafter32(low, math.MaxFloat32))) / 2
		text := strconv.FormatFloat(halfway, 'f', random.IntN(24), 64)
		if p := (dataParser{text: []byte(text + ",")}); p.plainFloat32() {
			want, err := strconv.ParseFloat(text, 32)
			require.NoError(t, err)
			require.Equal(t, math.Float32bits(float32(want)), binary.LittleEndian.Uint32(p.out), text)
			taken++
		}
	}
	require.Greater(t, taken, 10_000)
}
