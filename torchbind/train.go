package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"math"
)

// CallWithGradients is [Model.CallOnDevice] as PyTorch runs it outside torch.no_grad: the result keeps the autograd
// graph, and the activations that it saved, until [Model.Backward] or until it is closed. The model stays in eval mode,
// and no operators are fused.
func (m *Model) CallWithGradients(ctx context.Context, method string, args ...any) (any, error) {
	return m.invoke(ctx, method, args, C.tm_options{keep: 1, gradients: 1})
}

// Backward adds to the parameters' gradients those of the sum of a result of [Model.CallWithGradients]. It fails with
// [ErrArgument] if no tensor of the result depends on a parameter that requires a gradient.
func (m *Model) Backward(ctx context.Context, result any) error {
	tensors := []any{}
	Walk(result, func(_ string, leaf any) {
		if tensor, ok := leaf.(*DeviceTensor); ok {
			tensors = append(tensors, tensor)
		}
	})
	return m.onLane(ctx, tensors, func(j *job) *C.tm_error { return C.tm_backward(m.lane.handle, j.values) })
}

// An Optimizer is a rule for [Model.Step].
type Optimizer string

// The optimisers, with torch.optim's defaults.
const (
	SGD  Optimizer = "sgd"  // with momentum 0.9: one tensor of state for each parameter
	Adam Optimizer = "adam" // two for each
)

// Step updates each parameter that has a gradient. The first step makes the optimiser's state, which replaces that of
// another optimiser. A learning rate of 0 takes the same memory and leaves the weights as they are.
func (m *Model) Step(ctx context.Context, optimizer Optimizer, learningRate float64) error {
	if optimizer != SGD && optimizer != Adam {
		return fmt.Errorf("%w: the optimiser %q is not %s or %s", ErrArgument, optimizer, SGD, Adam)
	}
	if !(learningRate >= 0) || math.IsInf(learningRate, 0) {
		return fmt.Errorf("%w: the learning rate %v is negative or not finite", ErrArgument, learningRate)
	}
	return m.onLane(ctx, nil, func(*job) *C.tm_error {
		return C.tm_model_step(m.lane.handle, m.handle, cBool(optimizer == Adam), C.double(learningRate))
	})
}

// FreeGradients is zero_grad(set_to_none=True).
func (m *Model) FreeGradients(ctx context.Context) error {
	return m.onLane(ctx, nil, func(*job) *C.tm_error { return C.tm_model_free_gradients(m.handle) })
}

// FreeOptimizer frees the state that [Model.Step] made.
func (m *Model) FreeOptimizer(ctx context.Context) error {
	return m.onLane(ctx, nil, func(*job) *C.tm_error { return C.tm_model_free_optimizer(m.handle) })
}

// onLane runs work between the model's calls. The value may hold no host tensor.
func (m *Model) onLane(ctx context.Context, value any, work func(*job) *C.tm_error) error {
	j := &job{arguments: &Arguments{}, run: func(j *job) (*C.tm_result, error) {
		j.release()
		return nil, check(work(j))
	}}
	if err := j.arguments.value(value, 0); err != nil {
		return err
	}
	if err := j.held.add(m.life); err != nil {
		return err
	}
	_, err := m.lane.run(ctx, j)
	return err
}
