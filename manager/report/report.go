// Package report follows one model from the start of the process to the release of its memory, and measures each stage.
//
// It uses the plain path, on which weights and activations lie in libtorch's allocator as they do in PyTorch. The
// figures cover the whole process, so nothing else should use the device meanwhile.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

// Options say what to measure.
type Options struct {
	Device string
	Path   string
	Method string // the default is forward
	Calls  int    // the default is 3, which takes the profiling executor to its optimised code
	// Arguments gives the method's arguments, once its schema is known.
	Arguments func(torchbind.Method) ([]any, error)
}

// A run is the state that the stages share.
type run struct {
	Options
	report  Report
	device  *torchbind.Device
	model   *torchbind.Model
	inputs  []any
	outputs any
}

type step struct {
	name string
	do   func(context.Context) error
}

// Run goes through the stages start, context, load, inputs, each call, outputs freed, emptyCache, unload and release.
func Run(ctx context.Context, options Options) (*Report, error) {
	if options.Calls < 0 {
		return nil, fmt.Errorf("%w: the number of calls is negative", torchbind.ErrArgument)
	}
	options.Method, options.Calls = cmp.Or(options.Method, "forward"), cmp.Or(options.Calls, 3)
	r := &run{Options: options, report: Report{Version: Version, Model: options.Path}}
	defer func() { _ = r.unload(ctx) }()

	steps := []step{{"start", r.start}, {"context", r.open}, {"load", r.load}, {"inputs", r.upload}}
	for i := range r.Calls {
		steps = append(steps, step{fmt.Sprintf("call %d", i+1), r.call})
	}
	steps = append(steps, step{"outputs freed", r.freeOutputs}, step{"emptyCache", r.emptyCache},
		step{"unload", r.unload}, step{"release", r.release})
	for _, s := range steps {
		if err := s.do(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		if err := r.measure(s.name); err != nil {
			return nil, err
		}
	}
	return &r.report, nil
}

func (r *run) measure(name string) error {
	if r.device == nil {
		r.report.Stages = append(r.report.Stages, Stage{Name: name, Process: new(int64)}) // no context, so no GPU memory
		return nil
	}
	stats, err := r.device.Stats()
	stage := Stage{Name: name, Allocated: stats.Allocated, Peak: stats.PeakAllocated, Reserved: stats.Reserved}
	if bytes, err := sysmem.Process(r.device.UUID()); err == nil {
		stage.Process = &bytes
	}
	r.report.Stages = append(r.report.Stages, stage)
	return errors.Join(err, r.device.ResetPeakStats())
}

func (r *run) start(ctx context.Context) error {
	runtime, err := torchbind.Init(ctx, torchbind.InitOptions{})
	if r.report.Libtorch = runtime.Version; err == nil && (r.Device == "cpu" || torchbind.IsOpen(r.Device)) {
		return r.open(ctx)
	}
	return err
}

func (r *run) open(context.Context) (err error) {
	if r.device, err = torchbind.OpenDevice(r.Device); err != nil {
		return err
	}
	r.report.Device, r.report.Product = r.device.String(), r.device.Product()
	return r.device.ResetPeakStats()
}

func (r *run) load(ctx context.Context) (err error) {
	if r.model, err = r.device.Load(ctx, r.Path); err == nil {
		r.report.WeightsBytes = r.model.Info().WeightsBytes
	}
	return err
}

func (r *run) upload(ctx context.Context) error {
	method, err := r.model.Info().Method(r.Method)
	if err != nil || r.Arguments == nil {
		return err
	}
	arguments, err := r.Arguments(method)
	for _, argument := range arguments {
		keyword, named := argument.(torchbind.Keyword)
		if named {
			argument = keyword.Value
		}
		if tensor, ok := argument.(*torchbind.Tensor); ok && err == nil {
			argument, err = r.device.Upload(ctx, tensor)
		}
		if named {
			argument = torchbind.Named(keyword.Name, argument)
		}
		r.inputs = append(r.inputs, argument)
	}
	return err
}

func (r *run) call(ctx context.Context) (err error) {
	_ = r.freeOutputs(ctx)
	r.outputs, err = r.model.CallOnDevice(ctx, r.Method, r.inputs...)
	return err
}

func (r *run) freeOutputs(context.Context) error {
	torchbind.CloseAll(r.outputs)
	r.outputs = nil
	return nil
}

func (r *run) emptyCache(context.Context) error { return r.device.EmptyCache() }

func (r *run) unload(ctx context.Context) error {
	_ = r.freeOutputs(ctx)
	for _, input := range r.inputs {
		if keyword, ok := input.(torchbind.Keyword); ok {
			input = keyword.Value
		}
		torchbind.CloseAll(input)
	}
	if r.model == nil {
		return nil
	}
	return r.model.Close()
}

func (r *run) release(context.Context) error {
	return errors.Join(r.device.ReleaseWorkspaces(), r.device.EmptyCache())
}
