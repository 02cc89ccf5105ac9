package report

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func TestALeakIsToldFromWarmUpAndCaching(t *testing.T) {
	for name, c := range map[string]struct {
		held         func(call int64) int64
		bytes, every int
	}{
		"flat":                    {func(int64) int64 { return 500 }, 0, 0},
		"made on the third call":  {func(n int64) int64 { return min(n/3, 1) * 500 }, 0, 0},
		"made on the 30th call":   {func(n int64) int64 { return min(n/30, 1) * 500 }, 0, 0},
		"full after 80 calls":     {func(n int64) int64 { return min(n, 80) * 500 }, 0, 0},
		"emptied every 30 calls":  {func(n int64) int64 { return n % 30 * 500 }, 0, 0},
		"steady":                  {func(n int64) int64 { return n * 4 }, 4, 1},
		"steady after warm-up":    {func(n int64) int64 { return min(n, 10)*1e6 + n*4 }, 4, 1},
		"a step every 7 calls":    {func(n int64) int64 { return n / 7 * 700 }, 100, 7},
		"a step every 40 calls":   {func(n int64) int64 { return n / 40 * 400 }, 10, 40},
		"a step every 64 calls":   {func(n int64) int64 { return n / 64 * 640 }, 10, 64},
		"steps from the first on": {func(n int64) int64 { return (n + 59) / 60 * 600 }, 10, 60},
	} {
		var h history
		from := origin{&torchbind.Site{Operator: "aten::mul"}, Activations}
		for call := int64(1); call <= 100; call++ {
			held := map[origin]int64{}
			if c.held(call) > 0 {
				held[from] = c.held(call)
			}
			h.observe(held, c.held(call), c.held(call))
		}
		g := h.growth(97)
		require.EqualValues(t, c.bytes, g.BytesPerCall, name)
		require.Equal(t, c.every, g.EveryCalls, name)
		require.Len(t, g.Sites, min(c.bytes, 1), name)
	}
}

func TestStateThatChangesHandsIsNoLeak(t *testing.T) {
	var h history
	early, late := origin{&torchbind.Site{}, Activations}, origin{&torchbind.Site{}, Activations}
	for range 90 {
		h.observe(map[origin]int64{early: 500}, 500, 500)
	}
	h.observe(map[origin]int64{late: 500}, 500, 500)
	require.Zero(t, h.growth(88).BytesPerCall)
}
