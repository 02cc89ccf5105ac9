package oip

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// Bytes is the datatype of strings.
const Bytes = "BYTES"

// maxItems limits a tensor that becomes a TorchScript list, whose items take far more memory than its elements.
const maxItems = 1 << 20

// lengthBytes is the size of the length before each element of a BYTES tensor.
const lengthBytes = 4

var dtypes = map[string]torchbind.DType{
	"BOOL":  torchbind.Bool,
	"UINT8": torchbind.Uint8, "UINT16": torchbind.Uint16, "UINT32": torchbind.Uint32, "UINT64": torchbind.Uint64,
	"INT8": torchbind.Int8, "INT16": torchbind.Int16, "INT32": torchbind.Int32, "INT64": torchbind.Int64,
	"FP16": torchbind.Float16, "BF16": torchbind.BFloat16, "FP32": torchbind.Float32, "FP64": torchbind.Float64,
}

var datatypes = func() map[torchbind.DType]string {
	names := map[torchbind.DType]string{}
	for name, dtype := range dtypes {
		names[dtype] = name
	}
	return names
}()

// A Tensor is an input or an output, in the protocol's raw form.
type Tensor struct {
	Name     string
	Datatype string // such as "FP32"
	Shape    []int64
	// Data is row-major and little-endian. Each element of a BYTES tensor follows its length, of four bytes.
	Data []byte
}

// DType gives libtorch's type of the elements. It is false for BYTES, and for what is no datatype.
func (t Tensor) DType() (torchbind.DType, bool) {
	dtype, ok := dtypes[t.Datatype]
	return dtype, ok
}

// Len gives the number of elements that the shape calls for, or what is wrong with the datatype or the shape.
func (t Tensor) Len() (int, error) {
	dtype, ok := t.DType()
	if t.Datatype == Bytes {
		dtype = torchbind.Uint32
	} else if !ok {
		return 0, invalid("input %q: %q is not a datatype; use BOOL, UINT8 to UINT64, INT8 to INT64, FP16, BF16, FP32, FP64 or BYTES",
			t.Name, t.Datatype)
	}
	size, err := torchbind.SizeOf(dtype, convert[int](t.Shape)...)
	if err != nil {
		return 0, invalid("input %q: %v", t.Name, err)
	}
	return size / dtype.Size(), nil
}

// Torch gives a tensor that shares t's data. It is not for BYTES.
func (t Tensor) Torch() *torchbind.Tensor {
	return torchbind.FromBytes(dtypes[t.Datatype], t.Data, convert[int](t.Shape)...)
}

// Strings gives the elements of a BYTES tensor, up to any that is cut short.
func (t Tensor) Strings() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := t.Data; len(rest) >= lengthBytes; {
			end := lengthBytes + int(binary.LittleEndian.Uint32(rest))
			if end > len(rest) || !yield(rest[lengthBytes:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// AppendString adds an element to the data of a BYTES tensor.
func AppendString[S string | []byte](data []byte, element S) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
}

// span gives the bytes that the first count elements take, or -1 if there are fewer.
func (t Tensor) span(count int) (size int) {
	if dtype, ok := t.DType(); ok {
		return count * dtype.Size()
	}
	for element := range t.Strings() {
		if count == 0 {
			break
		}
		size, count = size+lengthBytes+len(element), count-1
	}
	if count > 0 {
		return -1
	}
	return size
}

// check holds an input's data against its shape.
func (t Tensor) check() error {
	count, err := t.Len()
	switch {
	case err != nil:
		return err
	case t.span(count) != len(t.Data):
		return invalid("input %q: its %d bytes are not the %d elements of %s %v", t.Name, len(t.Data), count, t.Datatype, t.Shape)
	case t.Datatype == "BOOL" && len(t.Data) > 0 && slices.Max(t.Data) > 1:
		return invalid("input %q: a BOOL must be 0 or 1", t.Name)
	}
	return nil
}

// FromTorch gives a tensor that shares t's data.
func FromTorch(name string, t *torchbind.Tensor) (Tensor, error) {
	datatype, ok := datatypes[t.DType()]
	if !ok {
		return Tensor{}, fmt.Errorf("output %q is %v, for which the protocol has no datatype", name, t)
	}
	return Tensor{name, datatype, convert[int64](t.Shape()), t.Bytes()}, nil
}

func convert[To, From int | int64](shape []From) []To {
	converted := make([]To, len(shape))
	for i, size := range shape {
		converted[i] = To(size)
	}
	return converted
}

func elements(shape []int64) int64 {
	count := int64(1)
	for _, size := range shape {
		count *= size
	}
	return count
}
