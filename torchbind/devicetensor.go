package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"slices"
)

// A DeviceTensor is a tensor in libtorch's memory, which can pass from call to call without a copy. A model may write
// to one that it is given. Close it when done.
type DeviceTensor struct {
	life   *lifetime
	device *Device
	handle *C.tm_tensor
	dtype  DType
	shape  []int
	id     uint64 // in the device's inventory
}

// Upload copies a tensor to the device.
func (d *Device) Upload(ctx context.Context, tensor *Tensor) (*DeviceTensor, error) {
	if err := tensor.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrArgument, err)
	}
	return transfer[*DeviceTensor](ctx, d, tensor, true)
}

// Download copies the tensor into Go memory.
func (t *DeviceTensor) Download(ctx context.Context) (*Tensor, error) {
	if t == nil || t.life == nil {
		return nil, ErrClosed
	}
	return transfer[*Tensor](ctx, t.device, t, false)
}

func transfer[T any](ctx context.Context, d *Device, tensor any, keep bool) (none T, err error) {
	lane, err := d.sharedLane()
	if err != nil {
		return none, err
	}
	value := &Arguments{}
	if err := value.value(tensor, 0); err != nil {
		return none, err
	}
	out, err := lane.run(ctx, &job{arguments: value, run: func(j *job) (result *C.tm_result, err error) {
		err = check(C.tm_transfer(lane.handle, j.values, cBool(keep), &result))
		return result, err
	}})
	if err != nil {
		return none, err
	}
	return out.(T), nil
}

// SetName names the tensor in [Device.Tensors], and returns it.
func (t *DeviceTensor) SetName(name string) *DeviceTensor {
	if t != nil && t.life != nil {
		t.device.inventory.rename(t.id, name)
	}
	return t
}

// NameAll names each [DeviceTensor] inside a result by its path after a prefix, as in "output[0].logits".
func NameAll(prefix string, result any) {
	Walk(result, func(path string, leaf any) {
		if tensor, ok := leaf.(*DeviceTensor); ok {
			tensor.SetName(prefix + path)
		}
	})
}

// DType gives the type of the elements.
func (t *DeviceTensor) DType() DType { return t.dtype }

// Shape gives the size of each dimension.
func (t *DeviceTensor) Shape() []int { return slices.Clone(t.shape) }

func (t *DeviceTensor) String() string { return describeTensor(t.dtype, t.shape) }

// Close gives the tensor's memory back to the allocator.
func (t *DeviceTensor) Close() error {
	if t == nil {
		return nil
	}
	return t.life.close(func() error {
		t.device.inventory.remove(t.id)
		return check(C.tm_tensor_free(t.handle))
	})
}

// CloseAll closes every [DeviceTensor] inside a result.
func CloseAll(result any) {
	Walk(result, func(_ string, leaf any) {
		if tensor, ok := leaf.(*DeviceTensor); ok {
			_ = tensor.Close() // freeing a tensor cannot fail
		}
	})
}
