package inputspec

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// WriteNPY writes t in NumPy's .npy format. Types that NumPy lacks are widened,
// which loses nothing: bfloat16 and float8 to float32, complex32 to complex64.
func WriteNPY(w io.Writer, t *torchbind.Tensor) error {
	if err := t.Err(); err != nil {
		return err
	}
	for code, dtype := range npyTypes {
		if dtype != t.DType() {
			continue
		}
		if _, err := w.Write(formatNPYHeader(code, t.Shape())); err != nil {
			return err
		}
		_, err := w.Write(t.Bytes())
		return err
	}
	wider := torchbind.Float32
	if t.DType().IsComplex() {
		wider = torchbind.Complex64
	}
	return WriteNPY(w, torchbind.FromBytes(wider, torchbind.FromFloat64s(wider, t.Float64s()).Bytes(), t.Shape()...))
}

// checkNPY finds what would stop readNPY, without reading the data.
func checkNPY(path string) error {
	file, _, err := openNPY(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func readNPY(path string) (*torchbind.Tensor, error) {
	file, h, err := openNPY(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, h.size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, explainShortRead(err)
	}
	if h.bigEndian {
		for part := range slices.Chunk(data, partSize(h.dtype)) {
			slices.Reverse(part)
		}
	}
	if h.fortran && len(h.shape) > 1 {
		data = toRowMajor(data, h.shape, h.dtype.Size())
	}
	t := torchbind.FromBytes(h.dtype, data, h.shape...)
	return t, t.Err()
}

// openNPY returns the file positioned at its data, all of which is there.
func openNPY(path string) (*os.File, npyHeader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, npyHeader{}, err
	}
	if !info.Mode().IsRegular() {
		return nil, npyHeader{}, fmt.Errorf("%s is not a regular file; name a file from numpy.save", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, npyHeader{}, err
	}
	rest := &io.LimitedReader{R: file, N: info.Size()}
	h, err := readNPYHeader(rest)
	if err == nil && rest.N < int64(h.size) {
		err = fmt.Errorf("the file is truncated: it has %d of its %d bytes of data; %s", rest.N, h.size, cureSave)
	}
	if err != nil {
		file.Close()
		return nil, npyHeader{}, err
	}
	return file, h, nil
}

// toRowMajor reorders column-major elements, each of size bytes.
func toRowMajor(data []byte, shape []int, size int) []byte {
	strides := make([]int, len(shape))
	for dim, stride := 0, size; dim < len(shape); dim++ {
		strides[dim] = stride
		stride *= shape[dim]
	}
	out := make([]byte, len(data))
	index := make([]int, len(shape))
	for to, from := 0, 0; to < len(out); to += size {
		copy(out[to:to+size], data[from:])
		for dim := len(shape) - 1; dim >= 0; dim-- { // count like an odometer
			index[dim]++
			from += strides[dim]
			if index[dim] < shape[dim] {
				break
			}
			from -= index[dim] * strides[dim]
			index[dim] = 0
		}
	}
	return out
}
