package manager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestEveryKindOfModelSurvivesEachTier(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		configs := map[string]manager.Config{"default": {}}
		if device.IsCUDA() {
			configs["no paging"] = manager.Config{DisablePaging: true}
			configs["no host memory"] = manager.Config{HostBudget: 1}
		}
		for name, config := range configs {
			t.Run(name, func(t *testing.T) {
				h := start(t, device, config)
				fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) { h.exercise(t, c, name == "default") })
			})
		}
	})
}

func TestRealArchitecturesSurviveEachTier(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.Zoo(t) // skips before the manager starts
		h, replays := start(t, device, manager.Config{}), map[string]int64{}
		fixture.OnEachZooCase(t, device, func(t *testing.T, c fixture.Case) { replays[c.Name] = h.exercise(t, c, true) })
		for name, count := range replays {
			if twin, ok := replays[name+"_cuda"]; ok {
				assert.Equal(t, twin, count, "%s is not replayed as its twin from the GPU is", name)
			}
		}
	})
}

// exercise makes the case's calls when first loaded, when warm, and after eviction to each tier, and then from many
// goroutines. It gives the number of replays before that last, unordered, part.
func (h *harness) exercise(t *testing.T, c fixture.Case, replays bool) int64 {
	ctx := t.Context()
	infer := func(call fixture.Call) any {
		got, err := h.InferMethod(ctx, c.Name, call.Method, call.Args...)
		require.NoError(t, err)
		c.Check(t, h.device, call, got)
		return got
	}
	require.NoError(t, h.Register(ctx, c.Name, c.Path))
	var results []any
	for _, tier := range []manager.Tier{manager.TierDevice, manager.TierDevice, manager.TierHost, manager.TierFile} {
		if c.Stateful { // its answers hold only from a fresh load, and the example must leave no trace
			require.NoError(t, h.Register(ctx, c.Name, c.Path, manager.WithMethodExample(c.Calls[0].Method, c.Calls[0].Args...)))
		}
		for _, call := range c.Calls {
			if tier != manager.TierDevice {
				require.NoError(t, h.EvictTo(ctx, c.Name, tier))
			}
			results = append(results, infer(call))
			for i, failure := range c.Failures { // between good calls, so that any harm shows
				_, err := h.InferMethod(ctx, c.Name, failure.Method, failure.Args...)
				require.ErrorIs(t, err, torchbind.ErrTorch, "failure %d", i)
			}
		}
	}
	if c.Random {
		require.Error(t, fixture.Compare(results[len(results)-1], results[len(results)-1-len(c.Calls)], 0), "repeated numbers")
	}

	stats, _ := h.Stats().Model(c.Name)
	require.InDelta(t, c.WeightsBytes, stats.WeightsBytes, c.WeightsSlack)
	if replays && h.device.IsCUDA() && c.Replayable {
		require.Positive(t, stats.Replays, stats.Methods[0].NoReplay)
	} else if stats.Replays == 0 && replays {
		require.NotEmpty(t, stats.Methods[0].NoReplay)
	}
	if !c.Stateful && !c.Random {
		var callers errgroup.Group
		for i := range 16 {
			callers.Go(func() error {
				call := c.Calls[i%len(c.Calls)]
				got, err := h.InferMethod(ctx, c.Name, call.Method, call.Args...)
				if err != nil {
					return err
				}
				return c.Compare(h.device, call, got)
			})
		}
		require.NoError(t, callers.Wait())
	}
	require.NoError(t, h.Unregister(ctx, c.Name))
	return stats.Replays
}
