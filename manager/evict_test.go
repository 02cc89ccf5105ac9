package manager_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/policy"
	"github.com/torchmem/torchmem/torchbind"
)

func TestTheLeastRecentlyUsedModelGivesWay(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 2), Policy: policy.LRU{}, DisablePartialEviction: true})
		h.add("a", "b", "c")
		h.warm("a", "b", "c")
		h.call("a", "b", "a", "c")
		require.Equal(t, []string{"a", "c"}, h.resident())
		require.Equal(t, []manager.Eviction{
			{Model: "b", From: manager.TierDevice, To: below(device), Bytes: unit(device), Cause: manager.CausePressure},
		}, h.takeEvents())

		require.NoError(t, h.Evict(t.Context(), "a"))
		require.NoError(t, h.Unregister(t.Context(), "c"))
		events := h.takeEvents()
		require.Equal(t, []manager.Cause{manager.CauseRequested, manager.CauseUnregistered}, []manager.Cause{events[0].Cause, events[1].Cause})
		stats, err := device.Stats()
		require.NoError(t, err)
		require.Zero(t, stats.Paged)
	})
}

func TestByDefaultAnOftenCalledModelOutstaysAMoreRecentOne(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{Budget: roomFor(fixture.CPU(t), 2)})
	h.add("a", "b", "c")
	h.warm("a", "b", "c")
	h.call("a", "a", "a", "a", "b", "c")
	require.Equal(t, []string{"a", "c"}, h.resident())
}

func TestALowerPriorityGivesWayFirst(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: roomFor(device, 2)})
	h.addSpec("a", fixture.Spec{Layers: 4, Width: 1024}, manager.WithPriority(1))
	h.add("b", "c")
	h.warm("a", "b", "c")
	h.call("a", "b", "b", "b", "c")
	require.Equal(t, []string{"a", "c"}, h.resident())
}

func TestOnlyThePagesNeededLeaveAndComeBack(t *testing.T) {
	device := fixture.CPU(t)
	// Each model is 64 MiB, and a call needs between 1 and 2 MiB to run in. So 18 MiB must go for the second to fit.
	h := start(t, device, manager.Config{Budget: 112 * mib})
	for _, name := range []string{"a", "b"} {
		h.addSpec(name, fixture.Spec{Layers: 16, Width: 1024})
	}
	h.warm("a", "b")
	h.call("a", "b")
	require.Equal(t, []manager.Eviction{
		{Model: "a", From: manager.TierDevice, To: manager.TierFile, Bytes: 18 * mib, Left: 46 * mib, Cause: manager.CausePressure},
	}, h.takeEvents())
	require.Equal(t, manager.TierFile, h.model("a").Tier)
	require.Equal(t, int64(46*mib), h.model("a").DeviceBytes)

	before := h.Stats().MovedBytes
	h.call("a", "b", "a")
	require.Equal(t, int64(3*18*mib), h.Stats().MovedBytes-before)
	stats, err := device.Stats()
	require.NoError(t, err)
	require.Equal(t, int64((64+46)*mib), stats.Paged)

	h.takeEvents()
	require.NoError(t, h.Evict(t.Context(), "b"))
	require.Equal(t, int64(46*mib), h.takeEvents()[0].Bytes)
	require.Equal(t, int64(64*mib), h.Stats().Weights)
}

func TestACallThatGivesUpLeavesItsModelTheVictimsPages(t *testing.T) {
	fixture.NeedMovablePages(t)
	h := start(t, fixture.CPU(t), manager.Config{Budget: 80 * mib, Lanes: 1, Patience: time.Millisecond})
	h.addSpec("idle", fixture.Spec{Layers: 8, Width: 1024})
	h.addSpec("busy", fixture.Spec{Layers: 8, Width: 1024})
	h.addSpec("large", fixture.Spec{Layers: 16, Width: 1024})
	h.warm("idle", "busy", "large")
	h.call("idle", "busy")

	release, ended := h.HoldLane(), make(chan error)
	go func() { ended <- h.try(t.Context(), "busy", 1, 0) }()
	eventually(t, func() bool { return h.model("busy").InUse })
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() { ended <- h.try(ctx, "large", 1, 0) }()
	eventually(t, func() bool { return h.model("idle").DeviceBytes == 0 })
	giveUp()
	require.ErrorIs(t, <-ended, context.Canceled)
	release()
	require.NoError(t, <-ended)
	require.Equal(t, int64(32*mib), h.model("large").DeviceBytes)
	require.NoError(t, h.Audit())

	// However many of them it still has, all of its weights have yet to be read.
	require.NoError(t, h.Evict(t.Context(), "busy"))
	require.NoError(t, h.SetBudget(t.Context(), 20*mib))
	require.Positive(t, h.model("large").DeviceBytes)
	require.NoError(t, h.SetBudget(t.Context(), 80*mib))
	before := h.Stats().MovedBytes
	h.call("large")
	require.Equal(t, int64(64*mib), h.Stats().MovedBytes-before)
}

func TestOnlyTheSlabsNeededLeaveAGPUAndComeBack(t *testing.T) {
	// Each model is 16 slabs of 32 MiB. What is left of the budget holds 7 more, but for what calls keep and need.
	h := start(t, fixture.GPU(t), manager.Config{Budget: (512 + 7*32) * mib})
	for _, name := range []string{"a", "b"} {
		h.addSpec(name, fixture.Spec{Layers: 32, Width: 2048})
	}
	h.warm("a", "b")
	h.call("a", "b")
	stats := h.Stats()
	left := (7*32*mib - stats.Reserved - stats.Graphs) / (32 * mib) * (32 * mib)
	require.Positive(t, left)
	require.Equal(t, []manager.Eviction{
		{Model: "a", From: manager.TierDevice, To: manager.TierHost, Bytes: 512*mib - left, Left: left, Cause: manager.CausePressure},
	}, h.takeEvents())
	h.call("a", "b", "a")
	require.Equal(t, 3*(512*mib-left), h.Stats().MovedBytes-stats.MovedBytes)
	require.NoError(t, h.Audit())

	require.NoError(t, h.EvictTo(t.Context(), "b", manager.TierFile))
	h.call("b")
}

func TestAPartlyEvictedModelNeverMixesTwoFiles(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: 112 * mib})
	spec := fixture.Spec{Layers: 16, Width: 1024}
	a := h.addSpec("a", spec)
	h.addSpec("b", spec)
	h.warm("a", "b")
	h.call("a", "b")
	require.Positive(t, h.model("a").DeviceBytes)

	spec.Seed = 99
	other, err := os.ReadFile(fixture.Synthetic(t, spec).Path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(a.Path, other, 0o600))
	require.ErrorIs(t, h.try(t.Context(), "a", 1, 0), torchbind.ErrChanged)
	require.Zero(t, h.model("a").DeviceBytes)
	h.call("b")
}

type lastByName struct{}

func (lastByName) Victim(candidates []policy.Candidate) int {
	return slices.Index(candidates, slices.MaxFunc(candidates, func(a, b policy.Candidate) int { return int(a.Name[0]) - int(b.Name[0]) }))
}

func TestAUsersPolicyChoosesTheVictim(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: roomFor(device, 2), Policy: lastByName{}})
	h.add("a", "b", "c")
	h.warm("a", "b", "c")
	h.call("a", "b", "c")
	require.Equal(t, []string{"a", "c"}, h.resident())
}

func TestAPinnedModelStays(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		ctx := t.Context()
		h := start(t, device, manager.Config{Budget: roomFor(device, 2)})
		h.add("a", "b", "c")
		require.NoError(t, h.Pin(ctx, "a"))
		h.call("b", "c", "b", "c")
		require.Equal(t, []string{"a", "c"}, h.resident())
		require.ErrorIs(t, h.Evict(ctx, "a"), manager.ErrPinned)

		require.NoError(t, h.Pin(ctx, "b"))
		require.ErrorIs(t, h.Pin(ctx, "c"), manager.ErrTooLarge)
		require.False(t, h.model("c").Pinned)
		require.ErrorContains(t, h.try(ctx, "c", 1, 0), "pinned models")
		require.NoError(t, h.Unpin("a"))
		require.NoError(t, h.Prefetch(ctx, "c"))
		require.Equal(t, []string{"b", "c"}, h.resident())
	})
}

func TestAnIdleModelIsEvicted(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{IdleTimeout: 20 * time.Millisecond})
		h.addSpec("kept", fixture.Spec{Layers: 1, Width: 64}, manager.WithIdleTimeout(0))
		h.addSpec("idle", fixture.Spec{Layers: 1, Width: 64})
		for range 2 {
			h.call("kept", "idle")
			require.Eventually(t, func() bool {
				return slices.ContainsFunc(h.takeEvents(), func(e manager.Eviction) bool { return e.Cause == manager.CauseIdle })
			}, 10*time.Second, time.Millisecond)
			require.Equal(t, []string{"kept"}, h.resident())
		}
	})
}

func TestPastTheHostBudgetModelsFallToTheirFiles(t *testing.T) {
	device := fixture.GPU(t)
	const hostBudget = 64*mib + 2*128*mib + mib
	h := start(t, device, manager.Config{Budget: roomFor(device, 1), HostBudget: hostBudget})
	h.add("a", "b", "c")
	h.call("a", "b", "c")
	require.Contains(t, h.takeEvents(), manager.Eviction{
		Model: "a", From: manager.TierHost, To: manager.TierFile, Bytes: unit(device), Cause: manager.CauseHostPressure,
	})
	require.Equal(t, []manager.Tier{manager.TierFile, manager.TierHost, manager.TierDevice},
		[]manager.Tier{h.model("a").Tier, h.model("b").Tier, h.model("c").Tier})
	h.call("a", "b", "c", "a")
	stats, err := device.Stats()
	require.NoError(t, err)
	require.Equal(t, h.Stats().HostUsed, stats.Pinned)
	require.LessOrEqual(t, stats.Pinned, int64(hostBudget))
	require.Equal(t, int64(3), h.Stats().Loads)
}

func TestTheBudgetCanBeLentAndTakenBack(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		ctx := t.Context()
		h := start(t, device, manager.Config{Budget: roomFor(device, 3)})
		h.add("a", "b", "c")
		h.warm("a", "b", "c")
		require.NoError(t, h.Pin(ctx, "a"))
		h.call("b", "c")
		require.NoError(t, h.SetBudget(ctx, roomFor(device, 2)))
		require.Equal(t, []string{"a", "c"}, h.resident())
		require.Equal(t, manager.CauseBudget, h.takeEvents()[0].Cause)

		require.NoError(t, h.SetBudget(ctx, 0))
		stats, err := device.Stats()
		require.NoError(t, err)
		require.Zero(t, stats.Paged+stats.Reserved+h.Stats().Used)
		require.ErrorIs(t, h.try(ctx, "b", 1, 0), manager.ErrTooLarge)

		require.NoError(t, h.SetBudget(ctx, roomFor(device, 3)))
		h.call("a", "b", "c", "a", "b", "c")
		require.Equal(t, []string{"a", "b", "c"}, h.resident())
	})
}
