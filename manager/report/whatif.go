package report

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/torchmem/torchmem/torchbind"
)

// A trial is another way to call the model. Each of its stages gives a [WhatIf].
type trial struct {
	name string
	plan func(*run) (plan, error) // the error says why it cannot be tried
}

type plan struct {
	usual  func(context.Context) error // what the stages are compared with
	stages []step
	// usualLast is for a usual call that must come second, because it would spoil the trial.
	usualLast bool
}

var trials = []trial{
	{"gradients", (*run).planGradients},
	{"training", (*run).planTraining},
	{"outputs", (*run).planOutputs},
	{"cudnn-benchmark", (*run).planBenchmark}, // before shapes, which would make cuDNN choose for the same batch
	{"shapes", (*run).planShapes},
}

// The stages of the what-ifs.
const (
	stageGradients = "gradients on"
	stageBackward  = "backward"
	stageOptimiser = "optimiser step"
	stageOutputs   = "outputs kept"
	stageBenchmark = "cuDNN benchmark"
	stageShapes    = "changing shapes"
)

const (
	keptOutputs    = 10
	shapeCount     = 8
	maxWhatIfSites = 10
)

// WhatIfNames gives the choices for [Options.WhatIfs].
func WhatIfNames() (names []string) {
	for _, t := range trials {
		names = append(names, t.name)
	}
	return append(names, "all")
}

func checkWhatIfs(names []string) error {
	for _, name := range names {
		if !slices.Contains(WhatIfNames(), name) {
			return fmt.Errorf("%w: there is no what-if %q; choose from %s",
				torchbind.ErrArgument, name, strings.Join(WhatIfNames(), ", "))
		}
	}
	return nil
}

func (r *run) wants(name string) bool {
	return slices.Contains(r.WhatIfs, name) || slices.Contains(r.WhatIfs, "all")
}

func (r *run) tryWhatIfs(ctx context.Context) error {
	for _, t := range trials {
		if !r.wants(t.name) || t.name == "gradients" && r.wants("training") { // which begins with it
			continue
		}
		p, err := t.plan(r)
		if r.report.OutOfMemory != nil {
			err = errors.New("the usual call does not fit")
		}
		name := t.name
		if err == nil {
			name, err = r.try(ctx, p)
		}
		if ctx.Err() != nil || errors.Is(err, torchbind.ErrDeviceLost) {
			return errors.Join(ctx.Err(), err)
		}
		if err != nil {
			reason, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), name+": "), "\n")
			if refusal := r.ledger.refusal; errors.Is(err, torchbind.ErrOutOfMemory) && refusal != nil {
				reason = refusal.String()
			}
			r.report.WhatIfs = append(r.report.WhatIfs, WhatIf{Name: name, Skipped: reason})
		}
		if _, err := r.settle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// settle frees what a trial left, empties the cache, and starts the peaks afresh.
func (r *run) settle(ctx context.Context) (torchbind.Stats, error) {
	r.freeOutputs()
	var err error
	if p, ok := r.subject.(*plain); ok && p.model != nil {
		err = errors.Join(p.model.FreeGradients(ctx), p.model.FreeOptimizer(ctx))
	}
	err = errors.Join(err, r.device.EmptyCache(), r.follow(), r.device.ResetPeakStats())
	r.ledger.takePeak()
	stats, statsErr := r.device.Stats()
	return stats, errors.Join(err, statsErr, r.driver.loaded(stats))
}

// A cost counts from a settled start, so that what a leak or an earlier trial left is no part of it.
type cost struct{ peak, held, reserved int64 }

func costOf(start, end torchbind.Stats) cost {
	return cost{end.PeakAllocated - start.Allocated, end.Allocated - start.Allocated, end.PeakReserved - start.Reserved}
}

// try gives the name of the stage that failed, if one did.
func (r *run) try(ctx context.Context, p plan) (name string, err error) {
	var usual cost
	measureUsual := func() error {
		start, err := r.settle(ctx)
		err = errors.Join(err, p.usual(ctx))
		end, endErr := r.device.Stats()
		usual = costOf(start, end)
		return errors.Join(err, endErr, r.follow())
	}
	if name = p.stages[0].name; !p.usualLast {
		err = measureUsual()
	}
	if err != nil {
		return name, err
	}
	start, err := r.settle(ctx)
	if err != nil {
		return name, err
	}
	var tried cost
	for _, s := range p.stages {
		if err := r.stage(ctx, s); err != nil {
			return s.name, err
		}
		// Each stage needs those before it, so its peak is the highest so far.
		now, peak := costOf(start, r.stats), r.ledger.peak
		tried = cost{max(tried.peak, now.peak), now.held, max(tried.reserved, now.reserved)}
		if p.usualLast {
			if err := measureUsual(); err != nil {
				return s.name, err
			}
		}
		r.report.WhatIfs = append(r.report.WhatIfs, WhatIf{
			Name: s.name, Peak: start.Allocated + start.Paged + tried.peak, Sites: peak.code[:min(len(peak.code), maxWhatIfSites)],
			ExtraPeak: tried.peak - usual.peak, ExtraHeld: tried.held - usual.held, ExtraReserved: tried.reserved - usual.reserved,
		})
	}
	return "", nil
}
