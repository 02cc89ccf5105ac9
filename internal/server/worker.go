package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/torchmem/torchmem/internal/supervise"
	"github.com/torchmem/torchmem/manager/metrics"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/rest"
	"github.com/torchmem/torchmem/manager/status"
)

// A Backend is a worker's way to the device.
type Backend struct {
	// Start opens libtorch and names the device, while the worker before may still be running. It starts no CUDA context.
	Start func(context.Context) (device string, err error)
	// Check finds what it can of Open's errors, with no CUDA context.
	Check func(device string) error
	// Open makes the manager, at the first request that needs it.
	Open func(device string) (Manager, error)
}

const (
	// handoverTimeout is the longest that the ports pause for connections to come to rest, before a worker leaves.
	handoverTimeout = time.Second
	// releaseRetry is the most time between attempts to release that connections hold up.
	releaseRetry = 10 * time.Second
	// watchInterval is how often a worker looks at its device and its idle time.
	watchInterval = 100 * time.Millisecond
	// heapAllowance is for all that Go holds apart from requests.
	heapAllowance = 64 << 20
)

type worker struct {
	Config
	parent  *supervise.Worker
	engine  *engine
	service *oip.Service
	front   *front

	shrunk time.Time // the idle spell in which the engine was last shrunk
	retry  time.Time // when a release may next be tried
}

// Work serves until it is told to stop, the device is lost, or it has been idle. The process must then end, which frees
// all that it holds. Failures go to the parent; the error is for having none.
func Work(ctx context.Context, config Config, backend Backend) error {
	ctx, parent, err := supervise.Join(ctx)
	if err != nil {
		return err
	}
	w := &worker{Config: config, parent: parent}
	if err := w.start(ctx, backend); err != nil {
		if ctx.Err() == nil {
			parent.Leave(err)
		}
		return nil
	}
	w.serve(ctx)
	return nil
}

func (w *worker) start(ctx context.Context, backend Backend) error {
	device, err := backend.Start(ctx)
	if err != nil {
		return err
	}
	var state inheritance
	web, rpc := newPort(w.parent.Sockets[0], w.MaxConnections), newPort(w.parent.Sockets[1], w.MaxConnections)
	if web.parked, err = w.parent.Await(ctx, &state); err != nil {
		return err
	}
	device = cmp.Or(state.Device, device)
	state.Device = device
	if err := errors.Join(backend.Check(device), w.parent.Save(state)); err != nil {
		return err
	}
	w.engine = newEngine(func() (Manager, error) {
		w.Logger.Info("waking", "device", device)
		return backend.Open(device)
	})
	w.service, err = oip.New(w.engine, w.Models, oip.Options{
		Limits: w.Limits, Version: w.Version, Logger: w.Logger, Memory: state.Memory,
		Remember: func(memory oip.Memory) {
			state.Memory = memory
			_ = w.parent.Save(state) // it marshalled above
		},
	})
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// A flood of refused requests otherwise leaves garbage of several times their limit.
		debug.SetMemoryLimit(2*int64(w.service.Limits().MaxInFlightBytes) + heapAllowance)
	}
	if len(state.Memory.Held) > 0 {
		w.Logger.Warn("these models lost their state, and are refused until they are loaded", "models", state.Memory.Held)
	}
	if w.front, err = newFront(w.service, w.routes(), state.Access, web, rpc, w.Logger); err != nil {
		return err
	}
	if len(w.service.Index(false)) == 0 {
		w.Logger.Warn("the folder has no models yet; it needs NAME.pt or NAME/VERSION/model.pt", "folder", w.Models)
	}
	w.parent.Serving()
	if err := w.front.open(); err != nil {
		return err
	}
	w.Logger.Info("serving", "http", w.front.listeners[0].Addr().String(), "grpc", w.front.listeners[1].Addr().String(),
		"device", device, "models", len(w.service.Index(true)), "worker", os.Getpid())
	return nil
}

func (w *worker) routes() http.Handler {
	restarts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "torchmem_worker_restarts_total", Help: "Worker processes that were replaced. Other counters start again with each.",
	}, []string{"cause"})
	restarts.WithLabelValues("release").Add(float64(w.parent.History.Retired))
	restarts.WithLabelValues("failure").Add(float64(w.parent.History.Failed))
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(w.engine), restarts, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("/", rest.NewHandler(w.service))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/status", status.New(w.engine))
	mux.Handle("/debug/pprof/memory", status.Profile(w.engine))
	return mux
}

func (w *worker) serve(ctx context.Context) {
	for ticks := time.Tick(watchInterval); ; {
		var failure error
		select {
		case <-ctx.Done():
			w.drain()
			return
		case failure = <-w.engine.lost:
		case failure = <-w.front.broken:
		case <-ticks:
			_ = w.engine.Health() // which finds a loss that no call has met
			if !w.shouldRelease(ctx) {
				continue
			}
			if w.release(ctx) {
				w.parent.Leave(nil)
				w.bequeath()
				return
			}
			if failure = w.front.open(); failure == nil {
				continue
			}
		}
		w.parent.Leave(failure)
		w.front.rest(handoverTimeout, true)
		w.bequeath()
		return
	}
}

func (w *worker) bequeath() {
	if err := w.parent.Bequeath(w.front.web.takeParked()); err != nil {
		w.Logger.Warn("idle connections were closed", "error", err)
	}
}

func (w *worker) drain() {
	w.engine.draining.Store(true)
	w.Logger.Info("draining")
	for _, socket := range w.parent.Sockets {
		socket.Close()
	}
	if !w.front.rest(w.DrainTimeout, false) {
		w.Logger.Warn("--drain-timeout has passed; closing the connections that are left", "connections", w.front.web.count()+w.front.rpc.count())
	}
}

// shouldRelease reports whether the worker is idle and may leave. If it is idle and must stay, it shrinks.
func (w *worker) shouldRelease(ctx context.Context) bool {
	since := w.engine.idleSince()
	switch {
	case w.ReleaseAfter == 0 || since.IsZero() || time.Since(since) < w.ReleaseAfter:
	case w.service.HoldsState():
		w.shrink(ctx, since, "a model holds state")
	case w.front.leaving.Load() > 0:
		w.shrink(ctx, since, "a gRPC connection is still in use")
	default:
		return time.Now().After(w.retry)
	}
	return false
}

// release brings the ports to rest, and reports whether the worker is idle still. A call that slipped in meanwhile may
// have made state.
func (w *worker) release(ctx context.Context) bool {
	since := w.engine.idleSince()
	rested := w.front.rest(handoverTimeout, true)
	switch {
	case since.IsZero() || !w.engine.idleSince().Equal(since) || w.service.HoldsState():
		return false
	case !rested:
		w.retry = time.Now().Add(min(w.ReleaseAfter, releaseRetry))
		w.shrink(ctx, since, "a connection is still in use")
		return false
	}
	w.Logger.Info("idle; ending the worker to give the device back", "worker", os.Getpid())
	return true
}

// shrink acts once in each idle spell.
func (w *worker) shrink(ctx context.Context, since time.Time, reason string) {
	if w.shrunk.Equal(since) {
		return
	}
	w.shrunk = since
	if shrunk, err := w.engine.shrink(ctx); err != nil {
		w.Logger.Warn("idle, but the models cannot be evicted", "error", err)
	} else if shrunk {
		w.Logger.Info("idle; evicted the models and kept the worker", "reason", reason)
	}
}
