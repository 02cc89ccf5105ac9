package manager_test

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// traffic calls call from several goroutines until the function that it returns is called, or until one fails.
func traffic(t *testing.T, call func(i int) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	var (
		callers errgroup.Group
		calls   atomic.Int64
	)
	for range 4 {
		callers.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = call(int(calls.Add(1)))
			}
			return err
		})
	}
	eventually(t, func() bool { return calls.Load() >= 4 })
	return func() error {
		cancel()
		return callers.Wait()
	}
}

func TestCancellingAtAnyPointFailsNoOtherCaller(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 1)})
		h.add("a", "b")
		// Deadlines that double from a microsecond fall in the queue, the load, the swap-in and the call.
		for timeout := time.Microsecond; timeout < 300*time.Millisecond; timeout *= 2 {
			require.NoError(t, h.Unregister(t.Context(), "a"))
			require.NoError(t, h.Register(t.Context(), "a", h.models["a"].Path))
			var callers errgroup.Group
			for i, name := range []string{"a", "b", "a", "b"} {
				callers.Go(func() error {
					if i >= 2 {
						return h.try(t.Context(), name, 1, uint64(i))
					}
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					defer cancel()
					if err := h.try(ctx, name, 64, uint64(i)); !errors.Is(err, context.DeadlineExceeded) {
						return err
					}
					return nil
				})
			}
			require.NoError(t, callers.Wait(), timeout)
			require.Equal(t, int64(1), h.model("a").Loads)
		}
	})
}

func TestALoadOutlastsTheCallerWhoBeganIt(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{})
	h.addSpec("a", fixture.Spec{Layers: 500, Width: 8})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- h.try(ctx, "a", 1, 0) }()
	eventually(t, func() bool { s := h.Stats(); return s.Waiting+s.Running+int(s.Calls) > 0 })
	cancel()
	if err := <-done; err != nil { // the call may also have ended first
		require.ErrorIs(t, err, context.Canceled)
	}
	eventually(t, func() bool { return h.model("a").Loads == 1 })
}

func TestUnregisterAndCloseDuringCalls(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 1), Lanes: 2})
		h.add("a", "b")
		stopA := traffic(t, func(i int) error { return h.try(t.Context(), "a", 1, uint64(i)) })
		stopB := traffic(t, func(i int) error { return h.try(t.Context(), "b", 1, uint64(i)) })
		eventually(t, func() bool { return h.model("a").Calls > 4 })
		require.NoError(t, h.Unregister(t.Context(), "a"))
		since := h.model("b").Calls
		eventually(t, func() bool { return h.model("b").Calls > since+8 })
		require.ErrorIs(t, stopA(), manager.ErrNotFound)
		require.NoError(t, h.Close())
		if err := stopB(); err != nil {
			require.ErrorIs(t, err, manager.ErrClosed)
		}
	})
}

func TestANewVersionTakesOverWithoutAFailedCall(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		ctx := t.Context()
		h := start(t, device, manager.Config{Budget: roomFor(device, 1)})
		h.add("a", "next")
		versions := []fixture.Model{h.models["a"], h.models["next"]}
		x := versions[0].Input(1, 1)
		stop := traffic(t, func(int) error {
			got, err := h.Infer(ctx, "a", x)
			if err != nil || fixture.Compare(got, versions[0].Want(x), 1e-3) == nil {
				return err
			}
			return fixture.Compare(got, versions[1].Want(x), 1e-3)
		})
		for i := 1; i <= 6; i++ {
			if i == 4 {
				require.NoError(t, h.Pin(ctx, "a")) // the two versions do not fit together, even so
			}
			require.NoError(t, h.Register(ctx, "a", versions[i%2].Path))
			got, err := h.Infer(ctx, "a", x)
			require.NoError(t, err)
			fixture.RequireClose(t, got, versions[i%2].Want(x), 1e-3)
		}

		content, err := os.ReadFile(versions[1].Path)
		require.NoError(t, err)
		copy(content[mib:], "damage")
		damaged := versions[1].Path + ".damaged" // calls of the last version but one may still be reading its file
		require.NoError(t, os.WriteFile(damaged, content, 0o600))
		require.ErrorIs(t, h.Register(ctx, "a", damaged), torchbind.ErrCorrupt)
		require.NoError(t, stop())
		require.True(t, h.model("a").Pinned)
		h.call("a")
	})
}

func TestAFileThatChangesNeverGivesMixedWeights(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		spec := fixture.Spec{Layers: 4, Width: 512}
		other, err := os.ReadFile(fixture.Synthetic(t, fixture.Spec{Seed: 99, Layers: 4, Width: 512}).Path)
		require.NoError(t, err)
		h := start(t, device, manager.Config{})
		for name, fault := range map[string]struct {
			change func(path string) error
			want   error
		}{
			"deleted": {os.Remove, nil},
			"renamed over": {func(path string) error {
				return errors.Join(os.WriteFile(path+".new", other, 0o600), os.Rename(path+".new", path))
			}, nil},
			"saved again": {func(path string) error { return os.WriteFile(path, other, 0o600) }, torchbind.ErrChanged},
			"half saved":  {func(path string) error { return os.WriteFile(path, other[:len(other)/2], 0o600) }, torchbind.ErrChanged},
			"truncated":   {func(path string) error { return os.Truncate(path, mib) }, torchbind.ErrChanged},
		} {
			for _, loaded := range []bool{false, true} {
				model := h.addSpec(name, spec)
				if loaded {
					h.call(name)
					require.NoError(t, h.EvictTo(t.Context(), name, manager.TierFile))
				}
				time.Sleep(10 * time.Millisecond) // file times tick coarsely
				require.NoError(t, fault.change(model.Path))
				for i := range uint64(2) {
					require.ErrorIs(t, h.try(t.Context(), name, 1, i), fault.want, name)
				}
				require.NoError(t, h.Unregister(t.Context(), name))
			}
		}
	})
}

func TestBadIndicesFailAlone(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		for name, config := range map[string]manager.Config{"replayed": {Lanes: 2}, "plain": {DisableReplay: true}} {
			t.Run(name, func(t *testing.T) {
				h := start(t, device, config)
				var cases []fixture.Case
				for _, name := range []string{"embedding", "computed_index", "bert"} {
					cases = append(cases, fixture.Get(t, name))
					require.NoError(t, h.Register(t.Context(), name, cases[len(cases)-1].Path))
				}
				stop := traffic(t, func(i int) error {
					c := cases[i%len(cases)]
					call := c.Calls[i/len(cases)%len(c.Calls)]
					got, err := h.Infer(t.Context(), c.Name, call.Args...)
					if err != nil {
						return err
					}
					return c.Compare(device, call, got)
				})
				bad := 1000
				if !device.IsCUDA() {
					bad = 50 // libtorch checks these itself
				}
				for i := range bad {
					c := cases[i%len(cases)]
					_, err := h.Infer(t.Context(), c.Name, c.Failures[i/len(cases)%len(c.Failures)].Args...)
					require.ErrorIs(t, err, torchbind.ErrTorch)
					require.Regexp(t, "out of (range|bounds)", err)
				}
				require.NoError(t, errors.Join(stop(), h.Health()))
				stats := h.Stats()
				t.Logf("%d bad calls among %d good ones, of which %d were replayed", bad, stats.Calls, stats.Replays)
				require.Equal(t, device.IsCUDA() && !config.DisableReplay, stats.Replays > 0)
			})
		}
	})
}
