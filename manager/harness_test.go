package manager_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

const mib = 1 << 20

// A harness is a manager with poisoned pages, which must leave nothing behind.
type harness struct {
	*manager.Manager
	t      *testing.T
	device *torchbind.Device
	models map[string]fixture.Model

	mu     sync.Mutex
	events []manager.Eviction
}

func start(t *testing.T, device *torchbind.Device, config manager.Config) *harness {
	t.Helper()
	h := &harness{t: t, device: device, models: map[string]fixture.Model{}}
	config.Device = device.String()
	var logged strings.Builder // the handler serialises its writes
	config.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelError}))
	var err error
	h.Manager, err = manager.New(manager.Poisoned(config))
	require.NoError(t, err)
	h.Observe(manager.Observer{Evicted: func(event manager.Eviction) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.events = append(h.events, event)
	}})
	t.Cleanup(func() {
		require.NoError(t, h.Close())
		fixture.RequireNothingHeld(t, device)
		require.Empty(t, logged.String())
		s := h.Stats()
		require.Zero(t, s.Used|s.HostUsed|int64(s.Waiting|s.Running), "%+v", s)
	})
	return h
}

// A unit is the size of the models that add writes. On a GPU it is larger, to stand out from the workspaces.
func unit(device *torchbind.Device) int64 {
	if device.IsCUDA() {
		return 128 * mib
	}
	return 16 * mib
}

// roomFor is a budget that holds count models, and their calls, but not one more.
func roomFor(device *torchbind.Device, count int64) int64 {
	return (count+1)*unit(device) - unit(device)/64
}

// add registers synthetic models of one unit each.
func (h *harness) add(names ...string) {
	h.t.Helper()
	for _, name := range names {
		h.addSpec(name, fixture.Spec{Layers: int(unit(h.device) / (4 * mib)), Width: 1024})
	}
}

func (h *harness) addSpec(name string, spec fixture.Spec, options ...manager.Option) fixture.Model {
	h.t.Helper()
	spec.Seed += uint64(len(h.models))
	h.models[name] = fixture.Synthetic(h.t, spec)
	require.NoError(h.t, h.Register(h.t.Context(), name, h.models[name].Path, options...))
	return h.models[name]
}

// try calls a synthetic model and checks the answer.
func (h *harness) try(ctx context.Context, name string, batch int, seed uint64) error {
	model := h.models[name]
	x := model.Input(batch, seed)
	got, err := h.Infer(ctx, name, x)
	if err != nil {
		return err
	}
	if counted, ok := got.(torchbind.Tuple); ok {
		got = counted[0]
	}
	if err := fixture.Compare(got, model.Want(x), 1e-3); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (h *harness) call(names ...string) {
	h.t.Helper()
	for _, name := range names {
		require.NoError(h.t, h.try(h.t.Context(), name, 1, uint64(h.Stats().Calls)))
	}
}

// warm measures each model's call, so that no later call clears the device to be safe, and leaves all evicted.
func (h *harness) warm(names ...string) {
	h.t.Helper()
	for _, name := range names {
		h.call(name, name)
		require.NoError(h.t, h.Evict(h.t.Context(), name))
	}
	h.takeEvents()
}

func (h *harness) model(name string) manager.ModelStats {
	h.t.Helper()
	stats, found := h.Stats().Model(name)
	require.True(h.t, found, name)
	return stats
}

func (h *harness) resident() (names []string) {
	for _, model := range h.Stats().Models {
		if model.Tier == manager.TierDevice {
			names = append(names, model.Name)
		}
	}
	return names
}

func (h *harness) takeEvents() []manager.Eviction {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := slices.Clone(h.events)
	h.events = nil
	return events
}

// oneThread keeps a test of many small calls from spending its time in OpenMP's spinning.
func oneThread(t *testing.T) { useThreads(t, 1) }

func useThreads(t *testing.T, count int) {
	var before int
	require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { before, s.Threads = s.Threads, count }))
	t.Cleanup(func() { require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { s.Threads = before })) })
}

// below is the tier that an evicted model falls to.
func below(device *torchbind.Device) manager.Tier {
	if device.IsCUDA() {
		return manager.TierHost
	}
	return manager.TierFile
}
