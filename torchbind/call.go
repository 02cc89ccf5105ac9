package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
)

// A Call is one run of a resident model's method.
type Call struct {
	Model     *PagedModel
	Method    string
	Arguments *Arguments
	// Interpret overrides [Settings.Executor] with the [Interpreter], whose results are those of a replay.
	Interpret bool
	// Sharers plans for so many calls at once on the device: a call on the CPU takes that part of the operator threads, and
	// an interpreted call on a GPU picks its matrix products to suit. Above 1, calls are faster together, and sum in another
	// order, so the last bits of their results may differ.
	Sharers int
	// Confined plans a capture's products for its share of the GPU. That suits small calls, though it slows one that is alone.
	Confined bool
	// Kernels lets an interpreted call on a GPU use torchmem's own kernels for float32 linear layers, and for what follows a
	// convolution. Only with Sharers do they change any bit of a result.
	Kernels bool
	// Ended, if set, is called exactly once, when the call has ended or will never start. If the context ends first, that
	// is after Run or Capture has returned.
	Ended func(Usage, error)
}

// Run runs a call on the lane. A model with state must not be given two calls at once.
func (l *Lane) Run(ctx context.Context, call Call) (any, error) {
	return l.submit(ctx, call, false, func(j *job, method int, options C.tm_options, usage *Usage) (*C.tm_result, error) {
		options.optimise = cBool(!call.Interpret && !interpretOnly.Load())
		return call.Model.call(l, j, method, options, usage)
	})
}

type callBody func(j *job, method int, options C.tm_options, usage *Usage) (*C.tm_result, error)

func (l *Lane) submit(ctx context.Context, call Call, captures bool, body callBody) (any, error) {
	m, usage, entered := call.Model, Usage{}, false
	j := &job{arguments: call.Arguments, captures: captures, ended: func(err error) {
		if entered {
			m.leave()
		}
		if call.Ended != nil {
			call.Ended(usage, err)
		}
	}}
	method, err := l.validate(call)
	if err == nil {
		err = m.enter(&j.held)
	}
	if err != nil {
		j.end(err)
		return nil, err
	}
	entered = true
	options := C.tm_options{sharers: C.int32_t(call.Sharers), confined: cBool(call.Confined), kernels: cBool(call.Kernels)}
	if weights, ok := m.weights.(*gpuRange); ok && len(weights.fences) > 0 {
		options.fences, options.fence_count = &weights.fences[0], C.int64_t(len(weights.fences))
		options.stride = C.int64_t(weights.stride)
		j.pins.Pin(options.fences)
	}
	j.run = func(j *job) (*C.tm_result, error) { return body(j, method, options, &usage) }
	return l.run(ctx, j)
}

func (l *Lane) validate(call Call) (method int, err error) {
	if call.Model == nil || call.Arguments == nil || call.Model.device != l.device {
		return 0, fmt.Errorf("%w: a call needs arguments, and a model on the lane's device", ErrArgument)
	}
	for _, tensor := range call.Arguments.tensors {
		if tensor.device != nil {
			return 0, fmt.Errorf("%w: a DeviceTensor can be passed only to a torchbind.Model; download it first", ErrArgument)
		}
	}
	return call.Model.info.methodIndex(call.Method)
}
