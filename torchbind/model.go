package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
)

// A Model is a TorchScript module with its weights in libtorch's allocator, as PyTorch would hold them.
type Model struct {
	program
	lane *Lane
}

// Load reads a file that torch.jit.save wrote, on whichever device, and checks its CRCs.
func (d *Device) Load(ctx context.Context, path string) (*Model, error) {
	file, err := OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lane, err := d.sharedLane()
	if err != nil {
		return nil, err
	}
	p, _, err := d.parse(ctx, file, false)
	if err != nil {
		return nil, err
	}
	if err := p.placeFor(ctx, lane); err != nil {
		return nil, errors.Join(fmt.Errorf("loading %s: %w", path, err), p.free())
	}
	p.life = newLifetime("model " + path)
	m := &Model{*p, lane}
	enlist(m, &m.program, path, func(m *Model) ([]any, error) { return m.weightRows(context.Background()) })
	m.listing.resident.Store(true)
	return m, nil
}

// placeFor moves the weights to a GPU on the lane's stream. The allocator keeps each stream's blocks apart, so only then
// can activations use the gaps between weights, as they do in PyTorch.
func (p *program) placeFor(ctx context.Context, lane *Lane) error {
	if !p.device.IsCUDA() {
		return nil
	}
	arguments, err := NewArguments()
	if err != nil {
		return err
	}
	// The caller frees the program on an error, so the job may not outlive this call.
	_, err = lane.run(context.WithoutCancel(ctx), &job{arguments: arguments, run: func(*job) (*C.tm_result, error) {
		_, err := p.moveLoose(true)
		return nil, err
	}})
	return err
}

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// Call runs forward. [NewArguments] lists what it accepts. The result is nil, a bool, int64, float64, complex128 or
// string, a [*Tensor], a []any, or a [Tuple], [Dict], [NamedTuple], [Object], [Enum] or [DeviceName].
func (m *Model) Call(ctx context.Context, args ...any) (any, error) {
	return m.invoke(ctx, "forward", args, C.tm_options{})
}

// CallMethod is [Model.Call] for any method.
func (m *Model) CallMethod(ctx context.Context, method string, args ...any) (any, error) {
	return m.invoke(ctx, method, args, C.tm_options{})
}

// CallOnDevice is [Model.CallMethod] with each tensor of the result left on the device, as a [*DeviceTensor]. Free them
// with [CloseAll].
func (m *Model) CallOnDevice(ctx context.Context, method string, args ...any) (any, error) {
	return m.invoke(ctx, method, args, C.tm_options{keep: 1})
}

func (m *Model) invoke(ctx context.Context, name string, args []any, options C.tm_options) (any, error) {
	arguments, err := NewArguments(args...)
	if err != nil {
		return nil, err
	}
	j := &job{arguments: arguments}
	if err := j.held.add(m.life); err != nil {
		return nil, err
	}
	method, err := m.info.methodIndex(name)
	if err != nil {
		j.end(err)
		return nil, err
	}
	options.optimise = cBool(options.gradients == 0 && !interpretOnly.Load())
	j.run = func(j *job) (*C.tm_result, error) { return m.call(m.lane, j, method, options, new(Usage)) }
	result, err := m.lane.run(ctx, j)
	if options.keep != 0 {
		NameAll("output", result)
	}
	return result, err
}

// Close frees the weights. The allocator keeps their blocks until [Device.EmptyCache].
func (m *Model) Close() error { return m.life.close(m.free) }
