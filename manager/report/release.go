package report

import (
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/torchbind"
)

// windDown runs the stages that give memory back, with the what-ifs before the model goes.
func (r *run) windDown(ctx context.Context) error {
	for _, s := range []step{
		{name: "outputs freed", do: func(context.Context) error { return r.returns("free tensors", r.endCall) }},
		{name: "emptyCache", do: func(context.Context) error { return r.returns("emptyCache", r.device.EmptyCache) }},
	} {
		if err := r.stage(ctx, s); err != nil {
			return err
		}
	}
	r.report.Growth = r.history.growth(r.report.Growth.Iterations)
	if err := r.tryWhatIfs(ctx); err != nil {
		return err
	}
	for _, s := range []step{
		{name: "unload", do: func(ctx context.Context) error {
			return r.returns("unload", func() error { return r.unload(ctx) })
		}},
		{name: "release", do: func(context.Context) error {
			return errors.Join(r.returns("clear workspaces", r.subject.clear), r.returns("emptyCache again", r.device.EmptyCache))
		}},
	} {
		if err := r.stage(ctx, s); err != nil {
			return err
		}
	}
	err := r.returns("reset statistics", func() error {
		return errors.Join(r.device.ResetPeakStats(), r.device.ResetAccumulatedStats())
	})
	if err != nil {
		return err
	}
	left, err := r.holding()
	left.Step = "process exit"
	if r.report.Release = append(r.report.Release, left); err != nil || r.report.OutOfMemory != nil {
		return err
	}
	return r.runAgain(ctx)
}

// holding gives what the process holds. The manager's pages count as both allocated and reserved.
func (r *run) holding() (Release, error) {
	stats, err := r.device.Stats()
	return Release{Allocated: stats.Allocated + stats.Paged, Reserved: stats.Reserved + stats.Paged, Process: r.driver.process()}, err
}

// returns does one step of the release, and records what it gave back.
func (r *run) returns(name string, do func() error) error {
	before, beforeErr := r.holding()
	err := do()
	after, afterErr := r.holding()
	fall := Release{Step: name, Allocated: before.Allocated - after.Allocated, Reserved: before.Reserved - after.Reserved}
	if before.Process != nil && after.Process != nil {
		bytes := *before.Process - *after.Process
		fall.Process = &bytes
	}
	r.report.Release = append(r.report.Release, fall)
	return errors.Join(err, beforeErr, afterErr)
}

func (r *run) unload(ctx context.Context) error {
	r.freeOutputs()
	closeInputs(r.inputs)
	r.driver.packed = packed{}
	return r.subject.unload(ctx)
}

// runAgain shows that the release left the device fit for use.
func (r *run) runAgain(ctx context.Context) error {
	err := r.trace.Close()
	if err == nil {
		_, err = r.subject.load(ctx, r.Path)
	}
	if err == nil {
		err = r.upload(ctx)
	}
	if err == nil {
		err = r.call(ctx, r.inputs)
	}
	if r.report.RunsAgain = err == nil; err != nil && !errors.Is(err, torchbind.ErrOutOfMemory) {
		return fmt.Errorf("running again after the release: %w", err)
	}
	return nil
}

// close frees whatever the run still holds.
func (r *run) close(ctx context.Context) error {
	if r.device == nil {
		return nil
	}
	return errors.Join(r.trace.Close(), r.unload(ctx), r.subject.clear(), r.device.EmptyCache())
}
