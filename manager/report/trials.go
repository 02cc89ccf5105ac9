package report

import (
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

func (r *run) usualCall(ctx context.Context) error { return r.call(ctx, r.inputs) }

func (r *run) planGradients() (plan, error) {
	p, ok := r.subject.(*plain)
	if !ok {
		return plan{}, errors.New("the manager never records gradients")
	}
	forward := func(ctx context.Context) error {
		output, err := p.model.CallWithGradients(ctx, r.Method, r.inputs...)
		r.hold(output)
		return err
	}
	return plan{usual: r.usualCall, stages: []step{{stageGradients, forward, true}}}, nil
}

func (r *run) planTraining() (plan, error) {
	training, err := r.planGradients()
	if err != nil {
		return training, err
	}
	p := r.subject.(*plain)
	training.stages = append(training.stages,
		step{stageBackward, func(ctx context.Context) error { return p.model.Backward(ctx, r.outputs) }, true},
		step{stageOptimiser, func(ctx context.Context) error { return p.model.Step(ctx, torchbind.Adam, 0) }, true})
	return training, nil
}

func (r *run) planOutputs() (plan, error) {
	if r.Managed {
		return plan{}, errors.New("the manager returns its outputs in Go's memory")
	}
	// Both make as many calls, so that what the model itself keeps cancels out.
	calls := func(before func()) func(context.Context) error {
		return func(ctx context.Context) (err error) {
			for i := 0; i < keptOutputs && err == nil; i++ {
				before()
				err = r.usualCall(ctx)
			}
			return err
		}
	}
	return plan{usual: calls(r.freeOutputs), stages: []step{{stageOutputs, calls(func() {}), false}}}, nil
}

// cuDNN searches only for a shape that the thread has not seen, so the batch is one larger. The usual call is the next
// at that batch, which finds the choice made.
func (r *run) planBenchmark() (plan, error) {
	if !r.device.IsCUDA() {
		return plan{}, errors.New("cuDNN needs a GPU")
	}
	batch, err := inputspec.NewBatch(r.arguments, nil)
	usual := func(ctx context.Context) error { return r.callAt(ctx, batch, batch.Size+1) }
	search := func(ctx context.Context) error {
		var was bool
		if err := torchbind.Configure(func(s *torchbind.Settings) { was, s.CuDNNBenchmark = s.CuDNNBenchmark, true }); err != nil {
			return err
		}
		return errors.Join(usual(ctx), torchbind.Configure(func(s *torchbind.Settings) { s.CuDNNBenchmark = was }))
	}
	return plan{usual: usual, usualLast: true, stages: []step{{stageBenchmark, search, true}}}, err
}

// Growing batches are the worst order: no cached block is large enough for the next.
func (r *run) planShapes() (plan, error) {
	batch, err := inputspec.NewBatch(r.arguments, nil)
	if err != nil {
		return plan{}, err
	}
	largest := max(batch.Size, shapeCount)
	calls := func(size func(i int) int) func(context.Context) error {
		return func(ctx context.Context) (err error) {
			for i := 1; i <= shapeCount && err == nil; i++ {
				err = r.callAt(ctx, batch, size(i))
			}
			return err
		}
	}
	vary := calls(func(i int) int { return largest * i / shapeCount })
	return plan{usual: calls(func(int) int { return largest }), stages: []step{{stageShapes, vary, true}}}, nil
}

// callAt makes one call at another batch size, and keeps nothing.
func (r *run) callAt(ctx context.Context, batch *inputspec.Batch, size int) error {
	arguments, err := batch.At(size)
	if err != nil {
		return err
	}
	inputs, err := r.subject.place(ctx, arguments)
	defer closeInputs(inputs)
	defer r.freeOutputs()
	if err == nil {
		err = r.call(ctx, inputs)
	}
	if err != nil {
		return fmt.Errorf("at batch %d: %w", size, err)
	}
	return nil
}
