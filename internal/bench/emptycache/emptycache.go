// Package emptycache measures what each of the manager's cache policies costs and saves, and recommends one.
package emptycache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// Options size a run. In each round, each policy gets an untimed start, a pause, and a timed burst of calls.
type Options struct {
	Rounds int           `json:"rounds"`
	Calls  int           `json:"calls_per_round"`
	Every  int           `json:"every"` // the N of "every N calls"
	Pause  time.Duration `json:"pause_ns"`
}

// idleShare is the part of a pause after which "when idle" empties the cache.
const idleShare = 5

// policies gives the five, with the manager's default first.
func (o Options) policies() []manager.CachePolicy {
	return []manager.CachePolicy{
		manager.EmptyUnderPressure(), manager.EmptyNever(), manager.EmptyWhenIdle(o.Pause / idleShare),
		manager.EmptyEvery(o.Every), manager.EmptyEveryCall(),
	}
}

// The workloads.
const (
	Fixed    = "fixed"    // the given shapes
	Changing = "changing" // batches of 1 to 8 times the given one
	Crowded  = "crowded"  // three copies in turn and one large call, whose cache takes the room of one copy
	Replayed = "replayed" // Fixed as CUDA graphs, which allocate nothing
)

// The allocator's settings.
const (
	Standard   = "standard"
	Expandable = "expandable"
)

// A Result is a whole run.
type Result struct {
	Model    string `json:"model"`
	Device   string `json:"device"`
	Product  string `json:"product"`
	Libtorch string `json:"libtorch"`
	Options
	Scenarios      []Scenario     `json:"scenarios"`
	Notes          []string       `json:"notes,omitempty"` // what was left out, and why
	Recommendation Recommendation `json:"recommendation"`
}

// A Scenario is one workload under one setting of the allocator.
type Scenario struct {
	Workload string    `json:"workload"`
	Segments string    `json:"segments"`
	Budget   int64     `json:"budget_bytes"`
	Policies []Figures `json:"policies"`
	// MaxError is the largest relative error of a timed call against libtorch's unoptimised interpreter. It is nil if
	// libtorch's own results do not repeat.
	MaxError *float64 `json:"max_error"`
}

// changingFactors multiply the batch, in an order that neither only grows nor only shrinks.
var changingFactors = []int{1, 5, 2, 8, 3, 6, 4, 7}

const (
	crowdedCopies = 3
	crowdedFactor = 16
)

// A call is arguments, and libtorch's answer to them.
type call struct {
	arguments []any
	want      any
}

// A suite is the state of [Measure].
type suite struct {
	Result
	model      bench.Model
	device     *torchbind.Device
	repeatable bool
	// fixed has several inputs, so that a stale result is a wrong one. The other two are empty if the batch cannot change.
	fixed, changing, large []call
}

// Measure runs each workload under this process's allocator setting. No manager may be using the device.
func Measure(ctx context.Context, device *torchbind.Device, model bench.Model, options Options) (Result, error) {
	s := &suite{model: model, device: device}
	s.Result = Result{Model: model.Path, Device: device.String(), Product: device.Product(), Options: options}
	if err := errors.Join(s.prepare(ctx), device.ReleaseWorkspaces(), device.EmptyCache()); err != nil {
		return Result{}, err
	}
	if err := s.withManager(ctx, false, s.allocating); err != nil {
		return Result{}, err
	}
	if device.IsCUDA() {
		if err := s.withManager(ctx, true, s.replayed); err != nil {
			return Result{}, err
		}
	}
	return s.Result, nil
}

func (s *suite) skip(workloads string, why error) {
	s.Notes = append(s.Notes, fmt.Sprintf("Left out: %s, because %v", workloads, why))
}

func (s *suite) prepare(ctx context.Context) error {
	workload, err := bench.NewWorkload(ctx, s.device, s.model)
	if err != nil {
		return err
	}
	s.repeatable = workload.Repeatable
	for i, arguments := range workload.Inputs {
		s.fixed = append(s.fixed, call{arguments, workload.Wants[i]})
	}
	reference, err := s.device.LoadReference(s.model.Path)
	if err != nil {
		return err
	}
	defer reference.Close()
	if s.changing, err = enlarge(ctx, reference, workload, changingFactors...); err != nil {
		s.skip(Changing+" and "+Crowded, err)
	} else if s.large, err = enlarge(ctx, reference, workload, crowdedFactor); err != nil {
		s.skip(Crowded, err)
	}
	return ctx.Err()
}

func enlarge(ctx context.Context, reference *torchbind.Reference, workload *bench.Workload, factors ...int) ([]call, error) {
	calls := make([]call, len(factors))
	for i, factor := range factors {
		batch, err := inputspec.NewBatch(workload.Input(i), nil)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		c := &calls[i]
		if c.arguments, err = batch.At(factor * batch.Size); err == nil {
			c.want, _, err = reference.Call(torchbind.Interpreter, c.arguments...)
		}
		if err != nil {
			return nil, fmt.Errorf("batch %d fails: %w", factor*batch.Size, err)
		}
	}
	return calls, nil
}

func copyName(i int) string { return fmt.Sprint("copy ", i) }

func (s *suite) withManager(ctx context.Context, replay bool, work func(context.Context, *manager.Manager) error) (err error) {
	m, err := manager.New(manager.Config{Device: s.Device, DisableReplay: !replay})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	if err := m.Register(ctx, copyName(0), s.model.Path); err != nil {
		return err
	}
	return work(ctx, m)
}

// cycle makes count steps, which take the calls and the copies in turn.
func cycle(count, copies int, calls []call) []step {
	steps := make([]step, count)
	for i := range steps {
		steps[i] = step{copyName(i % copies), calls[i%len(calls)]}
	}
	return steps
}

func (s *suite) trial(m *manager.Manager, workload string, calls []call) *trial {
	return &trial{suite: s, manager: m, workload: workload, start: cycle(len(calls), 1, calls), burst: cycle(s.Calls, 1, calls)}
}

// allocating measures the workloads that run through libtorch.
func (s *suite) allocating(ctx context.Context, m *manager.Manager) error {
	if err := s.trial(m, Fixed, s.fixed).run(ctx); err != nil || s.changing == nil {
		return err
	}
	if err := s.trial(m, Changing, s.changing).run(ctx); err != nil || s.large == nil {
		return err
	}
	err := s.crowded(ctx, m)
	if errors.Is(err, manager.ErrTooLarge) || errors.Is(err, torchbind.ErrOutOfMemory) {
		s.skip(Crowded, fmt.Errorf("no budget makes these weights compete with the cache (%w)", err))
		return nil
	}
	return err
}

func (s *suite) crowded(ctx context.Context, m *manager.Manager) error {
	large := cycle(1, 1, s.large)
	t := &trial{suite: s, manager: m, workload: Crowded, burst: cycle(s.Calls, crowdedCopies, s.fixed)}
	t.start = append(large, cycle(2*crowdedCopies, crowdedCopies, s.fixed)...)
	t.burst[s.Calls/2].call = s.large[0]

	if err := errors.Join(m.SetCachePolicy(manager.EmptyNever()), s.device.EmptyCache()); err != nil {
		return err
	}
	if _, _, err := t.play(ctx, large); err != nil {
		return err
	}
	alone := m.Stats()
	for i := 1; i < crowdedCopies; i++ {
		if err := m.Register(ctx, copyName(i), s.model.Path); err != nil {
			return err
		}
	}
	// Libraries choose their plans now, while memory is plentiful.
	if _, _, err := t.play(ctx, append(cycle(crowdedCopies, crowdedCopies, s.large), t.start...)); err != nil {
		return err
	}
	if err := m.SetBudget(ctx, min(alone.Budget, alone.Reserved+crowdedCopies*alone.Weights-alone.Weights/2)); err != nil {
		return err
	}
	return t.run(ctx)
}

func (s *suite) replayed(ctx context.Context, m *manager.Manager) error {
	t := s.trial(m, Replayed, s.fixed)
	if _, _, err := t.play(ctx, t.start); err != nil {
		return err
	}
	if m.Stats().Replays == 0 {
		model, _ := m.Stats().Model(copyName(0))
		method, _ := model.Method("forward")
		why := errors.New("the call is too large for a graph")
		if method.NoReplay != "" {
			why = errors.New(method.NoReplay)
		}
		s.skip(Replayed, why)
		return nil
	}
	return t.run(ctx)
}
