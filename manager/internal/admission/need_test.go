package admission

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGuess(t *testing.T) {
	e := Estimator{slack: 7, firstGuess: 1000}
	samples := []Sample{{Input{Bytes: 100}, 4000}, {Input{Bytes: 10}, 400}, {Input{Bytes: 10}, 800}}
	for name, c := range map[string]struct {
		input   Input
		samples []Sample
		need    int64
		bounded bool
	}{
		"first and small":                  {Input{Bytes: 1}, nil, 1000, false},
		"first, with tokens":               {Input{Bytes: 16, Integers: 2}, nil, 64*16 + 2*32768, false},
		"the higher of two equal samples":  {Input{Bytes: 10}, samples, 800 + 200 + 7, true},
		"the next sample up":               {Input{Bytes: 11}, samples, 4000 + 1000 + 7, true},
		"a little larger is quadratic":     {Input{Bytes: 150}, samples, 9000 + 2250 + 7, false},
		"much larger is twice its portion": {Input{Bytes: 1000}, samples, 80000 + 20000 + 7, false},
		"no overflow":                      {Input{Bytes: 1 << 45}, []Sample{{Peak: 1 << 40}}, Unbounded, false},
	} {
		need, bounded := e.Guess(c.input, c.samples)
		require.Equal(t, c.need, need, name)
		require.Equal(t, c.bounded, bounded, name)
	}
}

func TestRoomForTheCacheIsBounded(t *testing.T) {
	require.EqualValues(t, 4<<20, CPU.Cache(1<<20, 1<<40))
	require.EqualValues(t, 64<<20, CPU.Cache(1<<30, 1<<40))
	require.EqualValues(t, 10<<20, CPU.Cache(1<<30, 80<<20))
	require.Zero(t, GPU.Cache(1<<30, 1<<40))
}

func TestRetriesGrowToUnbounded(t *testing.T) {
	e := Estimator{firstGuess: 1000}
	require.EqualValues(t, 1000, e.Retry(0))
	require.EqualValues(t, 4000, e.Retry(1000))
	require.EqualValues(t, Unbounded, e.Retry(Unbounded))
}
