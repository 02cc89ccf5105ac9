package inputspec

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/torchbind"
)

const (
	// defaultBound fits int8 and nearly every vocabulary.
	defaultBound = 100
	// Each block has a generator of its own, so that the values do not depend
	// on how many goroutines make them.
	blockElements = 1 << 15
)

// noise describes a random tensor.
type noise struct {
	dtype torchbind.DType
	shape []int
	size  int    // in bytes
	bound uint64 // integers are below it
}

// parseNoise parses SHAPE[:DTYPE[:BOUND]].
func parseNoise(text string) (n noise, err error) {
	fields := strings.SplitN(text, ":", 3)
	if fields[0] != "" {
		for dim := range strings.SplitSeq(strings.ToLower(fields[0]), "x") {
			size, err := strconv.ParseUint(dim, 10, 63)
			if err != nil {
				return n, fmt.Errorf("%q is not a dimension; write whole numbers, as in 1x3x224x224 or 1x128:int64", dim)
			}
			n.shape = append(n.shape, int(size))
		}
	}
	n.dtype, n.bound = torchbind.Float32, defaultBound
	if len(fields) > 1 {
		if n.dtype, err = torchbind.ParseDType(fields[1]); err != nil {
			return n, err
		}
	}
	if n.dtype == torchbind.Bool {
		n.bound = 2
	}
	if len(fields) > 2 {
		if n.bound, err = parseBound(fields[2], n.dtype); err != nil {
			return n, err
		}
	}
	n.size, err = checkedSize(n.dtype, n.shape)
	return n, err
}

func parseBound(text string, dtype torchbind.DType) (uint64, error) {
	largest := ^uint64(0) >> (64 - 8*min(dtype.Size(), 8))
	switch dtype {
	case torchbind.Uint8, torchbind.Uint16, torchbind.Uint32, torchbind.Uint64:
	case torchbind.Int8, torchbind.Int16, torchbind.Int32, torchbind.Int64:
		largest >>= 1
	default:
		return 0, fmt.Errorf("only integer types take a bound, not %v; remove %q", dtype, ":"+text)
	}
	bound, err := strconv.ParseUint(text, 10, 64)
	if err != nil || bound == 0 {
		return 0, fmt.Errorf("the bound %q is not a positive integer; 1x128:int64:30000 gives values from 0 to 29999", text)
	}
	if bound-1 > largest {
		return 0, fmt.Errorf("%v holds nothing above %d; lower the bound or use a wider dtype", dtype, largest)
	}
	return bound, nil
}

func (n noise) tensor(seed uint64) (*torchbind.Tensor, error) {
	data := make([]byte, n.size)
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	blockSize := blockElements * n.dtype.Size()
	seeds := rand.NewPCG(seed, 1)
	for from := 0; from < len(data); from += blockSize {
		random := rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64()))
		workers.Go(func() error { return n.fill(data[from:min(from+blockSize, len(data))], random) })
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	t := torchbind.FromBytes(n.dtype, data, n.shape...)
	return t, t.Err()
}

func (n noise) fill(block []byte, random *rand.Rand) error {
	size := n.dtype.Size()
	if !n.dtype.IsFloat() {
		var word [8]byte
		for at := 0; at < len(block); at += size {
			binary.LittleEndian.PutUint64(word[:], random.Uint64N(n.bound))
			copy(block[at:at+size], word[:])
		}
		return nil
	}
	values := make([]float64, len(block)/partSize(n.dtype))
	for i := range values {
		values[i] = random.NormFloat64()
	}
	converted := torchbind.FromFloat64s(n.dtype, values)
	copy(block, converted.Bytes())
	return converted.Err()
}

// partSize returns the bytes in each of the real numbers that make up an element.
func partSize(dtype torchbind.DType) int {
	if dtype.IsComplex() {
		return dtype.Size() / 2
	}
	return dtype.Size()
}
