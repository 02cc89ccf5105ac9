package manager_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/policy"
	"github.com/torchmem/torchmem/manager/simulate"
)

func TestTheSimulatorMovesWhatTheManagerDoes(t *testing.T) {
	const room, toRunIn = 48 * mib, 2 * mib
	for _, p := range []policy.Policy{policy.Cost{}, policy.LRU{}} {
		t.Run(fmt.Sprintf("%T", p), func(t *testing.T) {
			h := start(t, fixture.CPU(t), manager.Config{Budget: room + toRunIn, Policy: p})
			for i := range 6 {
				h.addSpec(fmt.Sprint(i), fixture.Spec{Layers: 2 + i, Width: 1024})
				h.warm(fmt.Sprint(i))
			}
			before := h.Stats().MovedBytes
			popular := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 5)
			var requests []simulate.Request
			for range 200 {
				name := fmt.Sprint(popular.Uint64())
				h.call(name)
				requests = append(requests, simulate.Request{Model: name, Bytes: h.models[name].Bytes})
			}
			want, err := simulate.CPU().Run(requests, room, p)
			require.NoError(t, err)
			require.InEpsilon(t, want.MovedBytes, h.Stats().MovedBytes-before, 0.02)
		})
	}
}
