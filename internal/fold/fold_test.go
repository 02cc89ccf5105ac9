package fold_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/fold"
)

// unfold follows Note [Folding] a bit at a time, and reads only the first bytes of each block.
func unfold(folded *fold.Page, bytes int) (page fold.Page) {
	for start := 0; start < fold.PageWords; start += fold.BlockWords {
		block := folded[start:][:bytes/4]
		tail := func(row, i int) uint32 { return block[(108+i/128)*512+row*128+i%128] }
		for at := range fold.BlockWords {
			var narrow uint32
			if plane := at / 2048; plane < 27 {
				narrow = block[at] % (1 << 27)
			} else {
				for bit := range 27 {
					stream := (plane-27)*27 + bit
					narrow |= block[stream/5*2048+at%2048] >> (27 + stream%5) & 1 << bit
				}
			}
			layer := at / 512
			base := tail(at/128%4, layer/4) >> (layer % 4 * 8) % 256
			page[start+at] = narrow>>26<<31 | (base+narrow>>23%8)<<23 | narrow%(1<<23)
		}
		for row := range 4 {
			for i := range int(tail(row, 32)) {
				patch := tail(row, 33+i)
				page[patch%(1<<23)/4] ^= patch >> 23 << 23
			}
		}
	}
	return page
}

func TestAPageComesBackAsItWas(t *testing.T) {
	for _, c := range fixture.BitPatterns(fold.PageWords) {
		t.Run(c.Name, func(t *testing.T) {
			page := fold.Page(c.Words)
			bytes := page.Fold()
			if !c.Folds {
				require.Zero(t, bytes)
				require.True(t, page == fold.Page(c.Words))
				return
			}
			require.LessOrEqual(t, bytes, 4*fold.BlockWords*15/16)
			require.True(t, unfold(&page, bytes) == fold.Page(c.Words))
		})
	}
}

func normal() (page fold.Page) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range page {
		page[i] = math.Float32bits(float32(0.02 * random.NormFloat64()))
	}
	return page
}

// 27 bits a word, and a patch of 32 bits for the 1.3% that lie 8 binades below the largest of 128, is 85.7%.
func TestNormalWeightsShrinkByAnEighth(t *testing.T) {
	page := normal()
	require.InDelta(t, 0.86, float64(page.Fold())/(4*fold.BlockWords), 0.015)
}

func BenchmarkFold(b *testing.B) {
	weights, page := normal(), new(fold.Page)
	b.SetBytes(4 * fold.PageWords)
	for b.Loop() {
		*page = weights
		page.Fold()
	}
}
