package fit

import (
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

// calls takes libtorch's profiling executor to its optimised code, which may peak lower or higher than the first call.
const calls = 3

// A runner runs the model at any batch size. Each run loads it afresh, so that none inherits state or optimised code.
type runner struct {
	Options
	device  *torchbind.Device
	batch   *inputspec.Batch
	weights int64
}

func newRunner(ctx context.Context, options Options) (_ *runner, err error) {
	r := &runner{Options: options}
	if options.Arguments == nil {
		return nil, fmt.Errorf("%w: Options.Arguments is nil", torchbind.ErrArgument)
	}
	if r.device, err = torchbind.OpenDevice(options.Device); err != nil {
		return nil, err
	}
	model, err := r.device.Load(ctx, options.Path)
	if err != nil {
		return nil, err
	}
	r.weights = model.Info().WeightsBytes
	method, err := model.Info().Method(options.Method)
	if err = errors.Join(err, model.Close(), r.release()); err != nil {
		return nil, err
	}
	arguments, err := options.Arguments(method)
	if err != nil {
		return nil, err
	}
	r.batch, err = inputspec.NewBatch(arguments, options.BatchDims)
	return r, err
}

func (r *runner) release() error {
	return errors.Join(r.device.ReleaseWorkspaces(), r.device.EmptyCache())
}

// context gives what the process holds outside the allocator.
func (r *runner) context() *int64 {
	process, err := sysmem.Process(r.device.UUID())
	stats, statsErr := r.device.Stats()
	if err != nil || statsErr != nil {
		return nil
	}
	return new(max(0, process-stats.Reserved-stats.Paged))
}

// run measures one batch, and calls loaded, if that is set, between the load and the inputs.
func (r *runner) run(ctx context.Context, batch int, limit int64, loaded func(weights int64) error) (_ Measurement, err error) {
	if !r.device.IsCUDA() && limit == torchbind.NoCap {
		// The kernel would sooner kill the process than refuse it memory.
		if limit, err = sysmem.HostAvailable(); err != nil {
			return Measurement{}, err
		}
		limit = limit / 10 * 9
	}
	arguments, err := r.batch.At(batch)
	if err != nil {
		return Measurement{}, err
	}
	before, err := r.device.Stats()
	if limit != torchbind.NoCap {
		limit += before.Reserved
		callers := r.device.MemoryCap()
		if callers >= 0 {
			limit = min(limit, callers)
		}
		err = errors.Join(err, r.device.SetMemoryCap(limit))
		defer func() { err = errors.Join(err, r.device.SetMemoryCap(callers)) }()
	}
	defer func() { err = errors.Join(err, r.release()) }()
	if err != nil {
		return Measurement{}, err
	}
	model, err := r.device.Load(ctx, r.Path)
	if err != nil {
		return Measurement{}, err
	}
	defer model.Close()
	err = errors.Join(r.device.EmptyCache(), r.device.ResetPeakStats())
	resting, statsErr := r.device.Stats()
	weights, packed := resting.Allocated-before.Allocated, int64(0)
	if !r.device.IsCUDA() { // libraries keep packed weights, as of quantised models, outside the allocator
		packed = max(0, r.weights-weights)
		err = errors.Join(err, r.device.SetMemoryCap(max(0, limit-packed)))
	}
	if err = errors.Join(err, statsErr); err == nil && loaded != nil {
		err = loaded(weights + packed)
	}
	if err != nil {
		return Measurement{}, err
	}
	if err := r.call(ctx, model, arguments); err != nil {
		return Measurement{}, err
	}
	after, err := r.device.Stats()
	return Measurement{batch, after.PeakAllocated - before.Allocated + packed, after.PeakReserved - before.Reserved + packed}, err
}

func (r *runner) call(ctx context.Context, model *torchbind.Model, arguments []any) error {
	var uploads []any
	defer func() { torchbind.CloseAll(uploads) }()
	uploaded, err := inputspec.MapTensors(arguments, func(t *torchbind.Tensor) (any, error) {
		onDevice, err := r.device.Upload(ctx, t)
		if err == nil {
			uploads = append(uploads, onDevice)
		}
		return onDevice, err
	})
	for i := 0; i < calls && err == nil; i++ {
		var result any
		result, err = model.CallOnDevice(ctx, r.Method, uploaded.([]any)...)
		torchbind.CloseAll(result)
	}
	return err
}

// trace is run, with each allocation recorded.
func (r *runner) trace(ctx context.Context, batch int) (*timeline, error) {
	t := &timeline{cuda: r.device.IsCUDA()}
	var trace *torchbind.Trace
	defer func() { _ = trace.Close() }()
	measurement, err := r.run(ctx, batch, torchbind.NoCap, func(weights int64) (err error) {
		t.weights = weights
		if t.segments, err = r.device.Segments(); err == nil {
			trace, err = r.device.StartTrace(torchbind.TraceOptions{Sites: true})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	t.Measurement = measurement
	if t.read(trace.Drain()); trace.Dropped() > 0 {
		return nil, fmt.Errorf("batch %d makes too many allocations to trace; give shorter inputs", batch)
	}
	return t, nil
}
