// Package report follows one model from the start of the process to the release of its memory. It accounts for the
// process's memory at each stage, names the lines of Python behind the peak and behind any leak, and says what to do.
//
// On the plain path, weights and activations lie in libtorch's allocator as they do in PyTorch. On the managed path,
// a manager holds the weights in its pages and replays graphs. The figures cover the whole process, so nothing else in
// it should use the device meanwhile.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/torchbind"
)

// Options say what to measure.
type Options struct {
	Device string
	Path   string
	Method string // the default is forward
	Calls  int    // each is a stage; the default is 3, which takes the profiling executor to its optimised code
	// Arguments gives the method's arguments, once its schema is known.
	Arguments func(torchbind.Method) ([]any, error)

	Managed bool
	// Cap limits the allocator's reserved bytes, or is the manager's budget. Zero is no limit.
	Cap int64
	// Iterations is how many more calls to make in search of growth.
	Iterations int
	// WhatIfs are some of [WhatIfNames].
	WhatIfs []string
}

// settledCalls take the profiling executor to its optimised code, and the manager to a replayed graph.
const settledCalls = 3

// A run is the state that the stages share.
type run struct {
	Options
	report  Report
	device  *torchbind.Device
	subject subject
	trace   *torchbind.Trace
	ledger  ledger
	driver  driver
	history history

	arguments []any // on the host
	inputs    []any // as the subject takes them
	outputs   []any
	stats     torchbind.Stats // at the end of the latest stage
	roundest  torchbind.Block // the weight that rounding enlarged most
	recording bool            // events still go into the report
	starved   bool            // the calls went on after an allocation was refused
	working   int             // the stage of the last call
}

// A step is the work of one stage.
type step struct {
	name  string
	do    func(context.Context) error
	loads bool // it may be the first to use a kernel or a library
}

// Run goes through the stages start, context, load, inputs, each call, any iterations, outputs freed, emptyCache, any
// what-ifs, unload and release. Running out of memory is no error: the report then has [Report.OutOfMemory], and goes
// on from that stage to the release.
func Run(ctx context.Context, options Options) (_ *Report, err error) {
	if options.Calls < 0 || options.Iterations < 0 || options.Cap < 0 {
		return nil, fmt.Errorf("%w: Calls, Iterations and Cap cannot be negative", torchbind.ErrArgument)
	}
	if err := checkWhatIfs(options.WhatIfs); err != nil {
		return nil, err
	}
	options.Method, options.Calls = cmp.Or(options.Method, "forward"), cmp.Or(options.Calls, settledCalls)
	if options.Iterations > 0 && options.Calls+options.Iterations < settledCalls+2 {
		return nil, fmt.Errorf("%w: telling a leak from warm-up takes at least %d calls and iterations in all",
			torchbind.ErrArgument, settledCalls+2)
	}
	r := &run{Options: options, ledger: newLedger(), recording: true}
	r.report = Report{Version: Version, Model: r.Path, Managed: r.Managed}
	defer func() { err = errors.Join(err, r.close(context.WithoutCancel(ctx))) }()

	if err := r.work(ctx); err != nil {
		return nil, err
	}
	if err := r.windDown(ctx); err != nil {
		return nil, err
	}
	r.report.Timeline, r.report.Findings = r.ledger.timeline.points, r.findings()
	return &r.report, nil
}

// work runs the stages that take memory.
func (r *run) work(ctx context.Context) error {
	steps := []step{{"start", r.start, false}, {"context", r.open, false}, {"load", r.load, true}, {"inputs", r.upload, true}}
	for i := range r.Calls {
		steps = append(steps, step{fmt.Sprintf("call %d", i+1), r.nextCall, true})
	}
	if r.Iterations > 0 {
		steps = append(steps, step{"iterations", r.iterate, r.Calls < settledCalls})
	}
	for _, s := range steps {
		err := r.stage(ctx, s)
		if refusal := r.ledger.refusal; errors.Is(err, torchbind.ErrOutOfMemory) && refusal != nil {
			refusal.Stage, refusal.CapBytes = s.name, r.Cap
			r.report.OutOfMemory = refusal
			break
		} else if err != nil {
			return err
		}
	}
	r.working, r.recording = len(r.report.Stages)-1, false
	r.starved = r.ledger.refusals > 0 && r.report.OutOfMemory == nil
	peak := r.ledger.takePeak()
	r.report.PeakBytes, r.report.PeakStage = peak.bytes, r.report.Stages[peak.stage].Name
	r.report.PeakSites, r.report.PeakRest = peak.code, peak.rest
	return nil
}

// stage runs a step, and measures the stage even if the step failed.
func (r *run) stage(ctx context.Context, s step) error {
	r.ledger.refusal = nil
	err := ctx.Err()
	if err == nil {
		err = s.do(ctx)
	}
	if failure := r.measure(s); failure != nil {
		err = failure
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

func (r *run) start(ctx context.Context) error {
	runtime, err := torchbind.Init(ctx, torchbind.InitOptions{})
	if r.report.Libtorch = runtime.Version; err == nil && (r.Device == "cpu" || torchbind.IsOpen(r.Device)) {
		return r.open(ctx)
	}
	return err
}

func (r *run) open(context.Context) error {
	if r.device != nil {
		return nil
	}
	device, err := r.driver.open(r.Device)
	if err != nil {
		return err
	}
	if r.trace, err = device.StartTrace(torchbind.TraceOptions{Sites: true, Capacity: maxEvents}); err != nil {
		return err
	}
	r.device, r.report.Device, r.report.Product = device, device.String(), device.Product()
	if r.subject = (&plain{device: device, limit: r.Cap, callers: device.MemoryCap()}); r.Managed {
		r.subject = &managed{device: device, budget: r.Cap}
	}
	stats, err := device.Stats()
	r.ledger.inherit(stats)
	return errors.Join(err, r.recordHeld(), device.ResetPeakStats())
}

func (r *run) load(ctx context.Context) error {
	info, err := r.subject.load(ctx, r.Path)
	if err != nil {
		return err
	}
	r.report.WeightsBytes, r.driver.packed.fresh = info.WeightsBytes, !r.device.IsCUDA()
	method, err := info.Method(r.Method)
	if err == nil && r.Arguments != nil {
		r.arguments, err = r.Arguments(method)
	}
	return err
}

func (r *run) upload(ctx context.Context) (err error) {
	r.inputs, err = r.subject.place(ctx, r.arguments)
	return err
}

// call adds to the outputs that are held.
func (r *run) call(ctx context.Context, inputs []any) error {
	output, err := r.subject.call(ctx, r.Method, inputs)
	r.hold(output)
	return err
}

// outputName tells results from other tensors on the device.
const outputName = "output"

func (r *run) hold(output any) {
	torchbind.NameAll(outputName, output)
	r.outputs = append(r.outputs, output)
}

func (r *run) freeOutputs() {
	torchbind.CloseAll(r.outputs)
	r.outputs = nil
}

// endCall frees the latest call's outputs, and notes what it left behind.
func (r *run) endCall() error {
	if r.outputs == nil {
		r.ledger.takePeak() // that of the load, which no line of the model is behind
		return nil
	}
	r.freeOutputs()
	err := r.follow()
	r.history.observe(r.ledger.bySite(), r.ledger.allocated, r.ledger.reserved-r.ledger.pools)
	return err
}

func (r *run) nextCall(ctx context.Context) error {
	if err := r.endCall(); err != nil {
		return err
	}
	return r.call(ctx, r.inputs)
}

func (r *run) iterate(ctx context.Context) error {
	r.recording = false
	for range r.Iterations {
		if err := r.endCall(); err != nil {
			return err
		}
		closeInputs(r.inputs) // callers send new inputs, and a model that keeps them leaks only then
		if err := r.upload(ctx); err != nil {
			return err
		}
		if err := r.call(ctx, r.inputs); err != nil {
			return err
		}
		if err := r.follow(); err != nil {
			return err
		}
		r.report.Growth.Iterations++
	}
	return nil
}
