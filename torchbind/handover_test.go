package torchbind_test

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

const cpuStep = 2 << 20

// A tenant is a paged model on the CPU, and what a test expects it to hold.
type tenant struct {
	*torchbind.PagedModel
	truth fixture.Model
	held  int64
}

// newTenant gives a model with 4 MiB of weights in each layer.
func newTenant(t *testing.T, seed uint64, layers int) *tenant {
	truth := fixture.Synthetic(t, fixture.Spec{Seed: seed, Layers: layers, Width: 1024})
	file, err := torchbind.OpenFile(truth.Path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	model, err := fixture.CPU(t).LoadPaged(t.Context(), file, torchbind.PagingOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return &tenant{PagedModel: model, truth: truth}
}

func (m *tenant) requireAnswer(t *testing.T, lane *torchbind.Lane, seed uint64) {
	t.Helper()
	require.NoError(t, m.SwapIn(t.Context()))
	m.held = m.Footprint().Device
	x := m.truth.Input(1, seed)
	arguments, err := torchbind.NewArguments(x)
	require.NoError(t, err)
	got, err := lane.Run(t.Context(), torchbind.Call{Model: m.PagedModel, Method: "forward", Arguments: arguments})
	require.NoError(t, err)
	fixture.RequireClose(t, got, m.truth.Want(x), 1e-3)
}

func newCPULane(t *testing.T) *torchbind.Lane {
	lane, err := fixture.CPU(t).NewLane(0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lane.Close()) })
	return lane
}

func TestASuccessorTakesThePagesThatItLacks(t *testing.T) {
	fixture.NeedMovablePages(t)
	lane, large, small := newCPULane(t), newTenant(t, 1, 16), newTenant(t, 2, 6)
	trimFor := func(victim *tenant, keep int64, successor *tenant) int64 {
		given, err := victim.TrimFor(keep, successor.PagedModel)
		require.NoError(t, err)
		return given
	}
	large.requireAnswer(t, lane, 1)
	require.Zero(t, trimFor(large, 30*cpuStep, small), "too few pages to be worth a mapping")
	require.Equal(t, int64(11*cpuStep), trimFor(large, 2*cpuStep, small), "all but its last")
	require.Equal(t, int64(13*cpuStep), stats(t, fixture.CPU(t)).Paged)
	small.requireAnswer(t, lane, 2)
	large.requireAnswer(t, lane, 3)
	require.Zero(t, trimFor(large, 0, small), "it is resident")
	small.requireAnswer(t, lane, 4)

	_, err := small.TrimFor(0, small.PagedModel)
	require.ErrorIs(t, err, torchbind.ErrArgument)
	require.NoError(t, large.Close())
	require.Zero(t, trimFor(small, 0, large), "it is closed")
	require.Zero(t, stats(t, fixture.CPU(t)).Paged)
}

func TestPagesThatCannotMoveAreFreed(t *testing.T) {
	lane, victim, successor := newCPULane(t), newTenant(t, 1, 24), newTenant(t, 2, 24)
	victim.requireAnswer(t, lane, 1)
	self, err := procfs.Self()
	require.NoError(t, err)
	status, err := self.NewStatus()
	require.NoError(t, err)
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_DATA, &limit))

	// That leaves Go room to grow, and none for a second mapping of the victim.
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: status.VmData + 32<<20, Max: limit.Max}))
	given, err := victim.TrimFor(0, successor.PagedModel)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &limit))
	require.NoError(t, err)
	require.Zero(t, given)
	require.Zero(t, stats(t, fixture.CPU(t)).Paged)
	successor.requireAnswer(t, lane, 2)
	victim.requireAnswer(t, lane, 3)
}

func TestNoPagesAreHandedOverPastTheLimitOnSeams(t *testing.T) {
	fixture.NeedMovablePages(t)
	before := torchbind.Seams()
	lane, victim, successor := newCPULane(t), newTenant(t, 1, 16), newTenant(t, 2, 16)
	victim.requireAnswer(t, lane, 1)
	release := torchbind.UseUpSeams()
	given, err := victim.TrimFor(16*cpuStep, successor.PagedModel)
	release()
	require.NoError(t, err)
	require.Zero(t, given)
	require.Equal(t, int64(16*cpuStep), stats(t, fixture.CPU(t)).Paged)

	given, err = victim.TrimFor(0, successor.PagedModel)
	require.NoError(t, err)
	require.Equal(t, int64(16*cpuStep), given)
	require.Greater(t, torchbind.Seams(), before)
	successor.requireAnswer(t, lane, 2)
	require.NoError(t, successor.Close())
	require.Equal(t, before, torchbind.Seams(), "a closed model gives its seams back")
}

// mappings counts those that ask for huge pages, as weights do. Each new thread adds others: a stack and an arena.
func mappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/smaps")
	require.NoError(t, err)
	count := strings.Count(string(maps), " hg ")
	if count == 0 {
		t.Skip("this kernel has no transparent huge pages")
	}
	return count
}

// Nothing is poisoned here, so a page that is taken for read when it was only handed over holds another model's weights.
func TestPagesThatGoRoundNeverMixModelsOrPileUpMappings(t *testing.T) {
	fixture.NeedMovablePages(t)
	lane, random := newCPULane(t), rand.New(rand.NewPCG(1, 1))
	tenants := []*tenant{newTenant(t, 1, 12), newTenant(t, 2, 19), newTenant(t, 3, 26)}
	for _, m := range tenants {
		m.requireAnswer(t, lane, 0)
	}
	before, handed := mappings(t), 0
	for step := range uint64(300) {
		order := random.Perm(len(tenants))
		victim, successor := tenants[order[0]], tenants[order[1]]
		if victim.held == 0 || random.IntN(4) == 0 {
			victim.requireAnswer(t, lane, step)
			continue
		}
		keep := random.Int64N(victim.held/cpuStep) * cpuStep
		given, err := victim.TrimFor(keep, successor.PagedModel)
		require.NoError(t, err)
		require.LessOrEqual(t, given, victim.held-keep)
		victim.held, successor.held = keep, successor.held+given
		handed += int(min(given, 1))
		require.Equal(t, tenants[0].held+tenants[1].held+tenants[2].held, stats(t, fixture.CPU(t)).Paged)
	}
	for _, m := range tenants {
		m.requireAnswer(t, lane, 0)
		require.NoError(t, m.Evict())
	}
	require.LessOrEqual(t, mappings(t), before+4, "evicted ranges are whole again")
	require.Greater(t, handed, 30)
}
