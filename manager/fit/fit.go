// Package fit predicts a model's peak memory at batch sizes that it has not run, and the largest batch within a budget.
//
// [Measure] traces a few small batches. Each allocation is matched across them by its site and its order there, and gets
// its own law of growth. A prediction plays the allocations again at their new sizes, with their lifetimes, so the peak
// may move to another operator as the batch grows.
//
// The peak is PyTorch's max_memory_allocated over a model's first three calls, on the plain path: weights,
// inputs, activations, results and library workspaces. On the CPU, packed weights are added to it. Nothing else may use
// the device meanwhile, since its statistics are reset and its workspaces released.
package fit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// ErrFixedBatch means that the model runs at no batch size but the one given.
var ErrFixedBatch = errors.New("the model refuses other batch sizes")

// NoBatch marks, in [Options.BatchDims], an argument that is the same at every batch size.
const NoBatch = inputspec.NoBatch

// MaxBatch is the largest batch that is predicted.
const MaxBatch = 1 << 30

// Options say what to measure.
type Options struct {
	Device string
	Path   string
	Method string // the default is forward
	// Arguments gives the method's arguments, once its schema is known. Measure runs no larger batch than theirs, or than 4.
	Arguments func(torchbind.Method) ([]any, error)
	// BatchDims gives each argument's batch dimension. By default it is the first dimension of the first tensor, and of
	// each other tensor whose first dimension equals that.
	BatchDims []int
}

// A Profile is what the small batches have shown.
type Profile struct {
	Model        string   `json:"model"`
	Device       string   `json:"device"`
	Product      string   `json:"product"`
	Batch        int      `json:"batch"`          // of the arguments as given
	Inputs       []string `json:"batched_inputs"` // the shapes that grow, such as Nx3x224x224
	WeightsBytes int64    `json:"weights_bytes"`
	// ContextBytes is what the process holds outside the allocator, and so outside every peak: on a GPU the context and
	// kernels, and on the CPU the program and its libraries. It is nil if NVML cannot say.
	ContextBytes *int64        `json:"context_bytes"`
	Measured     []Measurement `json:"measured"`
	Refused      []int         `json:"refused_batches,omitempty"`
	// Irregular names the sites whose tensors follow neither a line nor a parabola. They widen a prediction's range.
	Irregular []*torchbind.Site `json:"irregular_sites,omitempty"`

	runner    *runner
	timelines []*timeline // by batch
}

// A Measurement is a real run.
type Measurement struct {
	Batch    int   `json:"batch"`
	Peak     int64 `json:"peak_bytes"`
	Reserved int64 `json:"reserved_bytes"` // the most that the allocator held, its cache included
}

// A Prediction is the peak at one batch size. Libraries choose an algorithm, and so a workspace, for each shape anew;
// Low and High are the peaks if workspaces and irregular tensors grow as little and as much as seems possible.
type Prediction struct {
	Batch int   `json:"batch"`
	Peak  int64 `json:"peak_bytes"`
	Low   int64 `json:"low_bytes"`
	High  int64 `json:"high_bytes"`
	// Workspace is the part of Peak that libraries take. The CPU's libraries do not tell theirs from tensors.
	Workspace int64           `json:"workspace_bytes"`
	Site      *torchbind.Site `json:"site"` // of the allocation that reaches the peak; nil outside the model's code
}

// A Limit is the largest batch within a budget. Each is 0 if not even one sample fits.
type Limit struct {
	Budget int64 `json:"budget_bytes"`
	// Batch is the largest whose predicted peak is within the budget.
	Batch int `json:"batch"`
	// Capped is the largest that should run if the budget is a hard cap, which rounding and fragmentation count against.
	Capped int `json:"capped_batch"`
	// Cautious is Capped at the high end of the prediction's range.
	Cautious int `json:"cautious_batch"`
}

// probeCount is one more than a parabola needs, so that a parabola can be checked.
const probeCount = 4

// probes gives the batches to run, the given one first.
func probes(given int) []int {
	batches := []int{given}
	for i := probeCount; i > 0; i-- {
		if batch := max(given, probeCount) * i / probeCount; batch != given {
			batches = append(batches, batch)
		}
	}
	return batches
}

// Measure runs the small batches.
func Measure(ctx context.Context, options Options) (*Profile, error) {
	options.Method = cmp.Or(options.Method, "forward")
	r, err := newRunner(ctx, options)
	if err != nil {
		return nil, err
	}
	p := &Profile{
		Model: options.Path, Device: r.device.String(), Product: r.device.Product(),
		Batch: r.batch.Size, Inputs: r.batch.Shapes(), WeightsBytes: r.weights, runner: r,
	}
	var refusal error
	for _, batch := range probes(r.batch.Size) {
		t, err := r.trace(ctx, batch)
		switch {
		case err == nil:
			p.timelines = append(p.timelines, t)
		case errors.Is(err, torchbind.ErrOutOfMemory):
			return nil, fmt.Errorf("batch %d is too large to measure; give inputs with a smaller one: %w", batch, err)
		case batch == r.batch.Size || !errors.Is(err, torchbind.ErrTorch):
			return nil, err
		default:
			p.Refused, refusal = append(p.Refused, batch), fmt.Errorf("at batch %d: %w", batch, err)
		}
	}
	if len(p.timelines) == 1 {
		return nil, fmt.Errorf("%w than %d for its inputs %v; tracing may have fixed the size, or the batch may be another dimension: %w",
			ErrFixedBatch, r.batch.Size, p.Inputs, refusal)
	}
	p.ContextBytes = r.context()
	slices.Sort(p.Refused)
	p.learn()
	return p, nil
}

// refinements are batches large enough to fill a GPU, for which cuDNN often leaves the algorithms of the smallest.
var refinements = []int{16, 32}

// wideRange is the share of a peak past which its range is worth another run.
const wideRange = 0.05

// Refine improves the predictions up to a batch size. While that batch's range is wide, it measures 16 and then 32, if
// they are smaller than it and larger than those measured so far. It stops at one that the model or the memory refuses.
func (p *Profile) Refine(ctx context.Context, batch int) error {
	for _, next := range refinements {
		at, err := p.Predict(batch)
		if err != nil || next >= batch || float64(at.High-at.Low) <= wideRange*float64(at.Peak) {
			return err
		}
		if next <= p.nearest(MaxBatch).Batch {
			continue
		}
		t, err := p.runner.trace(ctx, next)
		switch {
		case errors.Is(err, torchbind.ErrOutOfMemory):
			return nil
		case errors.Is(err, torchbind.ErrTorch):
			p.Refused = append(p.Refused, next)
			return nil
		case err != nil:
			return err
		}
		p.timelines = append(p.timelines, t)
		p.learn()
	}
	return nil
}

// Predict gives the peak at a batch size from 1 to [MaxBatch].
func (p *Profile) Predict(batch int) (Prediction, error) {
	if batch < 1 || batch > MaxBatch {
		return Prediction{}, fmt.Errorf("%w: the batch is %d, and must be from 1 to %d", torchbind.ErrArgument, batch, MaxBatch)
	}
	t := p.nearest(batch)
	at := t.play(batch, likely, torchbind.NoCap)
	prediction := Prediction{Batch: batch, Peak: at.peak, Workspace: at.workspace, Site: at.site}
	prediction.Low = min(at.peak, t.play(batch, low, torchbind.NoCap).peak)
	prediction.High = max(at.peak, t.play(batch, high, torchbind.NoCap).peak)
	return prediction, nil
}

// nearest gives the largest measured batch that is no larger, or else the smallest.
func (p *Profile) nearest(batch int) *timeline {
	above, _ := slices.BinarySearchFunc(p.timelines, batch+1, func(t *timeline, batch int) int { return cmp.Compare(t.Batch, batch) })
	return p.timelines[max(above-1, 0)]
}

// Largest finds the largest batch within a budget in bytes.
func (p *Profile) Largest(budget int64) Limit {
	budget = max(budget, 0)
	l := Limit{Budget: budget}
	l.Batch = search(MaxBatch, func(batch int) bool { return p.nearest(batch).play(batch, likely, torchbind.NoCap).peak <= budget })
	l.Capped = search(l.Batch, func(batch int) bool { return !p.nearest(batch).play(batch, likely, budget).refused })
	l.Cautious = search(l.Capped, func(batch int) bool {
		t := p.nearest(batch)
		return !t.play(batch, high, budget).refused && !t.play(batch, likely, budget).refused
	})
	return l
}

// search bisects for a batch, of at most most, that fits while the next does not.
func search(most int, fits func(batch int) bool) (found int) {
	for found < most {
		if middle := (found + most + 1) / 2; fits(middle) {
			found = middle
		} else {
			most = middle - 1
		}
	}
	return found
}

// Verify runs a batch for real. With a limit other than [torchbind.NoCap], the allocator may hold no more than that. A
// batch that does not fit gives [torchbind.ErrOutOfMemory].
func (p *Profile) Verify(ctx context.Context, batch int, limit int64) (Measurement, error) {
	if batch < 1 {
		return Measurement{}, fmt.Errorf("%w: the batch is %d", torchbind.ErrArgument, batch)
	}
	return p.runner.run(ctx, batch, limit, nil)
}
