package manager_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// withTable has 64 MiB in its table, at 4 KiB a row, and 8 MiB beside it.
var withTable = fixture.Spec{Layers: 2, Width: 1024, Rows: 16 << 10}

func TestOnlyLargeWeightsThatAreJustPickedFromAreTables(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		for name, c := range map[string]struct {
			change func(*fixture.Spec)
			want   int64
		}{
			"picked from": {func(*fixture.Spec) {}, 64 * mib},
			"measured":    {func(s *fixture.Spec) { s.Prelude = []string{"x = torch.slice(x, 0, 0, torch.size(self.table, 0))"} }, 64 * mib},
			"small":       {func(s *fixture.Spec) { s.Rows = 1024 }, 0},
			"with state":  {func(s *fixture.Spec) { s.Counter = true }, 0},
			"tied": {func(s *fixture.Spec) {
				s.Prelude = []string{"x = torch.add(x, torch.mul(torch.sum(torch.linear(x, self.table)), 0))"}
			}, 0},
		} {
			spec := withTable
			c.change(&spec)
			h.addSpec(name, spec)
			h.call(name, name, name)
			require.Equal(t, c.want, h.model(name).TableBytes, name)
			require.Equal(t, c.want > 0 && device.IsCUDA(), h.model(name).HostTables, name)
		}
	})
}

func TestTablesStayOnTheHost(t *testing.T) {
	device, ctx := fixture.GPU(t), t.Context()
	h := start(t, device, manager.Config{Budget: 2048 * mib})
	h.addSpec("a", withTable)
	for _, tier := range []manager.Tier{manager.TierHost, manager.TierFile, manager.TierHost} {
		before := h.Stats().MovedBytes
		h.call("a", "a", "a", "a")
		require.Equal(t, int64(8*mib), h.model("a").DeviceBytes)
		require.Equal(t, int64(8*mib), h.Stats().MovedBytes-before)
		require.NoError(t, h.Audit())
		require.NoError(t, h.EvictTo(ctx, "a", tier))
	}
	require.Equal(t, int64(11), h.Stats().Replays)
}

func TestTablesGoToTheDeviceWithoutAHostCopy(t *testing.T) {
	for name, config := range map[string]manager.Config{
		"switched off": {DisableHostTables: true}, "no host room": {HostBudget: 32 * mib}, "no paging": {DisablePaging: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t, fixture.GPU(t), config)
			h.addSpec("a", withTable)
			h.call("a", "a", "a")
			require.Equal(t, int64(72*mib), h.model("a").DeviceBytes)
		})
	}
}

func TestAModelThatLosesItsHostCopyLosesItsTables(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Lanes: 1, HostBudget: 140 * mib})
	h.addSpec("a", withTable)
	h.addSpec("b", withTable)
	h.call("a", "a", "a", "b", "b", "b")
	require.Equal(t, []string{"b"}, h.resident())
	h.call("a", "a", "b")
	require.NoError(t, h.Audit())
}

func TestTablesFollowWhatCallsRead(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Budget: 2048 * mib})
	h.addSpec("a", withTable)
	calls := func(count, batch int) {
		for seed := range uint64(count) {
			require.NoError(t, h.try(t.Context(), "a", batch, seed))
		}
	}
	calls(20, 128) // half a MiB of rows each
	require.True(t, h.model("a").HostTables)
	calls(20, 1024)
	require.Equal(t, int64(72*mib), h.model("a").DeviceBytes)
	require.Equal(t, manager.CauseTables, h.takeEvents()[0].Cause)

	calls(20, 1)
	require.NoError(t, h.Evict(t.Context(), "a"))
	calls(3, 1)
	require.Equal(t, int64(8*mib), h.model("a").DeviceBytes)
	require.NoError(t, h.Audit())
}

func TestTablesLeaveRoomForPins(t *testing.T) {
	h, ctx := start(t, fixture.GPU(t), manager.Config{Budget: 2048 * mib}), t.Context()
	h.addSpec("a", withTable)
	require.NoError(t, h.Pin(ctx, "a"))
	for seed := range uint64(20) {
		require.NoError(t, h.try(ctx, "a", 1024, seed))
	}
	require.Equal(t, int64(72*mib), h.model("a").DeviceBytes)
	require.NoError(t, h.SetBudget(ctx, 64*mib)) // less than the model with its table
	h.call("a")
	require.True(t, h.model("a").HostTables)
}

func TestTablesUnderPressureOfEveryKind(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Budget: 384 * mib, HostBudget: 512 * mib, Lanes: 2})
	for i := range 6 {
		h.addSpec(fmt.Sprint(i), fixture.Spec{Layers: 4 + 4*i, Width: 1024, Rows: 8 << 10})
	}
	h.jostle(400 * time.Millisecond)
}

func TestTheFeedingOfLargeModelsCanBeInterrupted(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Budget: 1280 * mib, Lanes: 2})
	for i := range 3 {
		h.addSpec(fmt.Sprint(i), fixture.Spec{Layers: 44, Width: 2048, Rows: i << 12})
		h.warm(fmt.Sprint(i))
	}
	h.jostle(150 * time.Millisecond)
}

// jostle calls the models, which are numbered, among evictions, changes of budget and deadlines of up to longest.
func (h *harness) jostle(longest time.Duration) {
	var callers errgroup.Group
	budget := h.Stats().Budget
	for caller := range uint64(12) {
		callers.Go(func() (err error) {
			random := rand.New(rand.NewPCG(1, caller))
			for i := 0; i < 40 && err == nil; i++ {
				name := fmt.Sprint(random.IntN(len(h.models)))
				ctx, cancel := context.WithTimeout(h.t.Context(), time.Duration(random.Int64N(int64(longest))))
				switch draw := random.IntN(30); draw {
				case 0, 1:
					err = h.EvictTo(ctx, name, []manager.Tier{manager.TierHost, manager.TierFile}[draw])
				case 2:
					err = h.SetBudget(ctx, budget-random.Int64N(budget/8))
				default:
					err = h.try(ctx, name, 1+draw/29*511, random.Uint64())
				}
				if cancel(); errors.Is(err, context.DeadlineExceeded) {
					err = nil
				}
			}
			return err
		})
	}
	require.NoError(h.t, callers.Wait())
	eventually(h.t, func() bool { return h.Audit() == nil })
	require.Positive(h.t, h.Stats().Replays)
}
