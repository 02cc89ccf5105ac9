package manager_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

var cachePolicies = map[string]manager.CachePolicy{
	"pressure": {}, "never": manager.EmptyNever(), "always": manager.EmptyEveryCall(),
	"every:3": manager.EmptyEvery(3), "idle:1ms": manager.EmptyWhenIdle(time.Millisecond),
}

func TestCachePolicyAsText(t *testing.T) {
	var parsed manager.CachePolicy
	for text, policy := range cachePolicies {
		require.NoError(t, parsed.UnmarshalText([]byte(text)))
		require.Equal(t, policy, parsed)
		require.Equal(t, text, policy.String())
	}
	for _, text := range []string{"", "often", "every", "every:0", "idle:5", "idle:-1s", "never:1"} {
		require.ErrorIs(t, parsed.UnmarshalText([]byte(text)), manager.ErrConfig, text)
	}
	_, err := manager.New(manager.Config{Device: "cpu", EmptyCache: manager.EmptyEvery(0)})
	require.ErrorContains(t, err, "every:0 needs a value above zero")
}

// fillCache makes a call whose three tensors take a quarter of a unit each.
func (h *harness) fillCache() {
	h.t.Helper()
	const width = 16
	if _, added := h.models["wide"]; !added {
		h.addSpec("wide", fixture.Spec{Layers: 1, Width: width})
		h.call("wide") // so that workspaces are not cut from the large blocks
	}
	rows := int(unit(h.device) / 4 / (4 * width))
	_, err := h.Infer(h.t.Context(), "wide", torchbind.FromSlice(make([]float32, rows*width), rows, width))
	require.NoError(h.t, err)
}

// cacheIsFull reports whether fillCache's blocks are still there.
func (h *harness) cacheIsFull() bool {
	stats, err := h.device.Stats()
	return err == nil && stats.Reserved-stats.Allocated >= unit(h.device)/2
}

func TestCacheIsEmptiedAfterTheRightCalls(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{DisableReplay: true})
		h.fillCache()
		for text, every := range map[string]int{"pressure": 100, "never": 100, "always": 1, "every:3": 3} {
			require.NoError(t, h.SetCachePolicy(cachePolicies[text]))
			before := h.Stats().CacheEmpties
			for call := 1; call <= 6; call++ {
				h.fillCache()
				require.Equal(t, call%every != 0, h.cacheIsFull(), "%s, call %d", text, call)
			}
			require.EqualValues(t, 6/every, h.Stats().CacheEmpties-before, text)
		}
	})
}

func TestCacheIsEmptiedWhenIdle(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{DisableReplay: true, EmptyCache: manager.EmptyWhenIdle(time.Hour)})
		h.fillCache()
		require.True(t, h.cacheIsFull())
		require.NoError(t, h.SetCachePolicy(manager.EmptyWhenIdle(time.Millisecond)))
		for range 2 {
			require.Eventually(t, func() bool { return !h.cacheIsFull() }, time.Minute, time.Millisecond)
			h.fillCache()
		}
		require.Equal(t, []string{"wide"}, h.resident())
		require.NoError(t, h.Close())
		require.ErrorIs(t, h.SetCachePolicy(manager.EmptyNever()), manager.ErrClosed)
	})
}

func TestCacheOrModelGivesWayUnderPressure(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		for text, keepsModel := range map[string]bool{"pressure": true, "never": false} {
			t.Run(text, func(t *testing.T) {
				h := start(t, device, manager.Config{Budget: 3 * unit(device), DisableReplay: true, EmptyCache: cachePolicies[text]})
				h.fillCache() // once measured, it evicts nothing
				h.add("a")
				h.call("a")
				h.fillCache()
				require.NoError(t, h.Evict(t.Context(), "wide"))
				budget := h.Stats().Used - unit(device)/4
				require.NoError(t, h.SetBudget(t.Context(), budget))
				require.LessOrEqual(t, h.Stats().Used, budget)
				require.Equal(t, keepsModel, h.model("a").Tier == manager.TierDevice)
				require.Equal(t, !keepsModel, h.cacheIsFull())
			})
		}
	})
}

func TestCachePoliciesKeepTheBudget(t *testing.T) {
	oneThread(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		budget := roomFor(device, 2) + unit(device)/2
		h := start(t, device, manager.Config{Budget: budget, Lanes: 2})
		h.add("0", "1", "2")
		for text, policy := range cachePolicies {
			require.NoError(t, h.SetCachePolicy(policy))
			h.fillCache()
			var clients errgroup.Group
			for client := range 3 {
				clients.Go(func() error {
					for i := range 8 {
						if err := h.try(t.Context(), fmt.Sprint((client+i/4)%3), 1+i%2, uint64(i)); err != nil {
							return err
						}
						if used := h.Stats().Used; used > budget {
							return fmt.Errorf("%d bytes are used of %d", used, budget)
						}
					}
					return nil
				})
			}
			require.NoError(t, clients.Wait(), text)
		}
		require.Positive(t, h.Stats().Evictions)
		require.Equal(t, device.IsCUDA(), h.Stats().Replays > 0)
	})
}
