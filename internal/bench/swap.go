package bench

import (
	"context"
	"errors"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// SwapResult gives one model's median times. Each call is timed from host input to host output.
type SwapResult struct {
	Name         string `json:"name"`
	WeightsBytes int64  `json:"weights_bytes"`

	Copy   float64 `json:"copy_ms"`    // one bare copy of all its weights
	Warm   float64 `json:"warm_ms"`    // Infer, resident
	SwapIn float64 `json:"swap_in_ms"` // Infer, wholly evicted to the host tier, or on the CPU to the file
	// ColdLoad is Register and the first Infer, of a file that is in the page cache.
	ColdLoad float64 `json:"cold_load_ms"`

	LibtorchWarm   float64 `json:"libtorch_warm_ms"`
	LibtorchTo     float64 `json:"libtorch_to_ms"` // Module::to from the CPU, and a call
	LibtorchReload float64 `json:"libtorch_reload_ms"`

	// MaxError is the largest relative error of any timed Infer against libtorch's unoptimised interpreter: 0 if all
	// were bit-equal. It is nil if libtorch's own results do not repeat.
	MaxError *float64 `json:"max_error"`
	NoReplay string   `json:"no_replay,omitempty"`
}

const (
	// blocks is how often the two sides take turns, so that drift in the machine falls on both.
	blocks = 5
	// slowRounds is for the figures that take up to seconds.
	slowRounds = 3
	// settleTime lets one side's OpenMP threads stop spinning before the other side is timed.
	settleTime = 250 * time.Millisecond
)

// A swap is the measurement of one model.
type swap struct {
	Model
	*Workload
	manager *manager.Manager
	device  *torchbind.Device
	rounds  int
	worst   float64
}

// Swap measures a model through m, and in stock libtorch, with about rounds calls for each figure.
func Swap(ctx context.Context, m *manager.Manager, device *torchbind.Device, model Model, rounds int) (_ SwapResult, err error) {
	workload, err := NewWorkload(ctx, device, model)
	if err != nil {
		return SwapResult{}, err
	}
	if err := m.Register(ctx, model.Name, model.Path, manager.WithExample(workload.Input(0)...)); err != nil {
		return SwapResult{}, err
	}
	defer func() {
		err = errors.Join(err, m.Unregister(context.WithoutCancel(ctx), model.Name), device.EmptyCache())
	}()
	stats, _ := m.Stats().Model(model.Name)
	method, _ := stats.Method("forward")
	result := SwapResult{Name: model.Name, WeightsBytes: stats.WeightsBytes, NoReplay: method.NoReplay}

	s := &swap{Model: model, Workload: workload, manager: m, device: device, rounds: rounds}
	for _, measure := range []func(context.Context, *SwapResult) error{s.warm, s.swapIn, s.coldLoad, s.reload} {
		if err := measure(ctx, &result); err != nil {
			return SwapResult{}, err
		}
	}
	if s.Repeatable {
		result.MaxError = &s.worst
	}
	return result, nil
}

// repeat adds the times of count calls of once to times.
func repeat(ctx context.Context, times *[]time.Duration, count int, once func(i int) (time.Duration, error)) error {
	for i := range count {
		took, err := once(i)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		*times = append(*times, took)
	}
	return nil
}

func (s *swap) infer(ctx context.Context, i int) (time.Duration, error) {
	start := time.Now()
	got, err := s.manager.Infer(ctx, s.Name, s.Input(i)...)
	took := time.Since(start)
	if err != nil || !s.Repeatable {
		return took, err
	}
	difference, err := s.check(i, got, Tolerance)
	s.worst = max(s.worst, difference)
	return took, err
}

// warm measures both sides resident, and then the peer that moves its weights with Module::to.
func (s *swap) warm(ctx context.Context, result *SwapResult) error {
	reference, err := s.device.LoadReference(s.Path)
	if err != nil {
		return err
	}
	defer reference.Close()
	stock := func(i int) (time.Duration, error) {
		_, took, err := reference.Call(torchbind.Profiling, s.Input(i)...)
		return took, err
	}
	var ours, theirs, moved, unused []time.Duration
	if err := repeat(ctx, &unused, 5, stock); err != nil {
		return err
	}
	for range blocks {
		for _, side := range []struct {
			times *[]time.Duration
			once  func(int) (time.Duration, error)
		}{{&theirs, stock}, {&ours, func(i int) (time.Duration, error) { return s.infer(ctx, i) }}} {
			if !s.device.IsCUDA() {
				time.Sleep(settleTime)
			}
			err := errors.Join(repeat(ctx, &unused, 1, side.once), repeat(ctx, side.times, (s.rounds+blocks-1)/blocks, side.once))
			if err != nil {
				return err
			}
		}
	}
	err = repeat(ctx, &moved, slowRounds, func(i int) (time.Duration, error) {
		if err := reference.Move(false); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := reference.Move(true); err != nil {
			return 0, err
		}
		_, err := stock(i)
		return time.Since(start), err
	})
	if err == nil {
		result.Warm, result.LibtorchWarm, result.LibtorchTo = medianMillis(ours), medianMillis(theirs), medianMillis(moved)
	}
	return err
}

func (s *swap) swapIn(ctx context.Context, result *SwapResult) error {
	copies, err := s.device.TimeCopy(result.WeightsBytes, s.rounds/2+1)
	if err != nil {
		return err
	}
	var times []time.Duration
	err = repeat(ctx, &times, s.rounds/2+1, func(i int) (time.Duration, error) {
		if err := s.manager.Evict(ctx, s.Name); err != nil {
			return 0, err
		}
		return s.infer(ctx, i)
	})
	if err == nil {
		result.Copy, result.SwapIn = medianMillis(copies), medianMillis(times)
	}
	return err
}

func (s *swap) coldLoad(ctx context.Context, result *SwapResult) error {
	var times []time.Duration
	err := repeat(ctx, &times, slowRounds, func(i int) (time.Duration, error) {
		if err := s.manager.Unregister(ctx, s.Name); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := s.manager.Register(ctx, s.Name, s.Path); err != nil {
			return 0, err
		}
		registering := time.Since(start)
		took, err := s.infer(ctx, i)
		return registering + took, err
	})
	if err == nil {
		result.ColdLoad = medianMillis(times)
	}
	return err
}

func (s *swap) reload(ctx context.Context, result *SwapResult) error {
	var times []time.Duration
	err := repeat(ctx, &times, slowRounds, func(i int) (time.Duration, error) {
		start := time.Now()
		reference, err := s.device.LoadReference(s.Path)
		if err != nil {
			return 0, err
		}
		defer reference.Close()
		// A model that is loaded for one call gains nothing from profiling, so the peer is spared it.
		_, _, err = reference.Call(torchbind.Interpreter, s.Input(i)...)
		return time.Since(start), err
	})
	if err == nil {
		result.LibtorchReload = medianMillis(times)
	}
	return err
}
