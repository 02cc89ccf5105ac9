package inputspec

import (
	"fmt"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// NoBatch marks an argument that stays as it is at every batch size.
const NoBatch = -1

// A Batch is a call's arguments, which can be had at other batch sizes.
type Batch struct {
	Size int // of the arguments as given

	arguments []any
	dims      []int
}

// NewBatch finds the batch in arguments. dims gives each argument's batch dimension, or NoBatch. Without dims, the batch
// is the first dimension of the first tensor that has one, and of each other tensor whose first dimension equals it.
func NewBatch(arguments []any, dims []int) (*Batch, error) {
	if len(dims) > 0 && len(dims) != len(arguments) {
		return nil, fmt.Errorf("%w: %d batch dimensions are given for %d inputs; give one for each",
			torchbind.ErrArgument, len(dims), len(arguments))
	}
	b := &Batch{arguments: arguments, dims: dims}
	_, err := b.each(func(t *torchbind.Tensor, dim int) (*torchbind.Tensor, error) {
		shape := t.Shape()
		if b.Size == 0 && dim >= 0 && dim < len(shape) {
			b.Size = shape[dim]
		}
		switch {
		case len(dims) == 0:
		case dim < 0 || dim >= len(shape):
			return nil, fmt.Errorf("%w: an input of shape %v has no dimension %d", torchbind.ErrArgument, shape, dim)
		case shape[dim] != b.Size:
			return nil, fmt.Errorf("%w: the inputs' batch sizes differ: %d and %d", torchbind.ErrArgument, b.Size, shape[dim])
		}
		return t, t.Err()
	})
	if err == nil && b.Size == 0 {
		err = fmt.Errorf("%w: no input is a tensor with a batch dimension", torchbind.ErrArgument)
	}
	return b, err
}

// At gives the arguments with size samples: the given ones, repeated or cut short.
func (b *Batch) At(size int) ([]any, error) {
	return b.each(func(t *torchbind.Tensor, dim int) (*torchbind.Tensor, error) {
		if !b.holds(t, dim) {
			return t, nil
		}
		shape := slices.Clone(t.Shape())
		shape[dim] = size
		bytes, err := checkedSize(t.DType(), shape)
		if err != nil {
			return nil, fmt.Errorf("an input at batch %d: %w", size, err)
		}
		outer := 1
		for _, n := range shape[:dim] {
			outer *= n
		}
		data := make([]byte, bytes)
		for i := range outer {
			from, to := piece(t.Bytes(), i, outer), piece(data, i, outer)
			for len(to) > 0 {
				to = to[copy(to, from):]
			}
		}
		return torchbind.FromBytes(t.DType(), data, shape...), nil
	})
}

func piece(data []byte, i, of int) []byte { return data[len(data)/of*i:][:len(data)/of] }

// Shapes describes the tensors that grow with the batch, such as "Nx3x224x224".
func (b *Batch) Shapes() (shapes []string) {
	_, _ = b.each(func(t *torchbind.Tensor, dim int) (*torchbind.Tensor, error) {
		if b.holds(t, dim) {
			text := ""
			for i, n := range t.Shape() {
				if i == dim {
					text += "xN"
				} else {
					text += fmt.Sprint("x", n)
				}
			}
			shapes = append(shapes, text[1:])
		}
		return t, nil
	})
	return shapes
}

func (b *Batch) holds(t *torchbind.Tensor, dim int) bool {
	return dim < len(t.Shape()) && t.Shape()[dim] == b.Size
}

// each changes the tensors of the arguments that may have a batch dimension.
func (b *Batch) each(change func(t *torchbind.Tensor, dim int) (*torchbind.Tensor, error)) (_ []any, err error) {
	changed := slices.Clone(b.arguments)
	for i := 0; i < len(changed) && err == nil; i++ {
		dim := 0
		if len(b.dims) > 0 {
			dim = b.dims[i]
		}
		if dim != NoBatch {
			changed[i], err = MapTensors(changed[i], func(t *torchbind.Tensor) (any, error) { return change(t, dim) })
		}
	}
	return changed, err
}

// MapTensors copies an argument, with each tensor in it replaced by what change gives.
func MapTensors(value any, change func(*torchbind.Tensor) (any, error)) (_ any, err error) {
	switch v := value.(type) {
	case *torchbind.Tensor:
		return change(v)
	case torchbind.Keyword:
		v.Value, err = MapTensors(v.Value, change)
		return v, err
	case torchbind.Tuple:
		items, err := mapItems(v, change)
		return torchbind.Tuple(items), err
	case []any:
		return mapItems(v, change)
	case []*torchbind.Tensor:
		return mapItems(v, change)
	case torchbind.Dict:
		v = slices.Clone(v)
		for i := 0; i < len(v) && err == nil; i++ {
			v[i].Value, err = MapTensors(v[i].Value, change)
		}
		return v, err
	}
	return value, nil
}

func mapItems[T any](items []T, change func(*torchbind.Tensor) (any, error)) (_ []any, err error) {
	changed := make([]any, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		changed[i], err = MapTensors(items[i], change)
	}
	return changed, err
}
