package inputspec

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// Arguments is [Values] for a known method. Where it wants a tensor, a JSON number or nested array becomes one, with
// the dtype that torch.tensor would choose.
func Arguments(specs []Spec, method torchbind.Method, seed uint64) ([]any, error) {
	values, err := Values(specs, seed)
	if err != nil {
		return nil, err
	}
	for i, value := range values {
		at := i
		keyword, named := value.(torchbind.Keyword)
		if named {
			value = keyword.Value
			at = slices.IndexFunc(method.Parameters, func(p torchbind.Parameter) bool { return p.Name == keyword.Name })
		}
		if at < 0 || at >= len(method.Parameters) {
			continue // the call names this mistake
		}
		if value, err = convert(value, method.Parameters[at].Type); err != nil {
			return nil, specs[i].explain(err)
		}
		if values[i] = value; named {
			values[i] = torchbind.Named(keyword.Name, value)
		}
	}
	return values, nil
}

func convert(value any, wanted string) (_ any, err error) {
	switch v := value.(type) {
	case []any:
		if wanted == "List[Tensor]" {
			items := make([]any, len(v))
			for i := 0; i < len(v) && err == nil; i++ {
				items[i], err = toTensor(v[i])
			}
			return items, err
		}
	case torchbind.Dict:
		if wanted != "Dict[str, Tensor]" {
			return value, nil
		}
		entries := slices.Clone(v)
		for i := 0; i < len(v) && err == nil; i++ {
			entries[i].Value, err = toTensor(v[i].Value)
		}
		return entries, err
	case bool, int64, float64:
	default:
		return value, nil
	}
	if wanted == "Tensor" || wanted == "Optional[Tensor]" {
		return toTensor(value)
	}
	return value, nil
}

func toTensor(value any) (*torchbind.Tensor, error) {
	var shape []int
	for row, ok := value.([]any); ok; row, ok = row[0].([]any) {
		if shape = append(shape, len(row)); len(row) == 0 {
			break
		}
	}
	leaves := []any{value}
	for _, size := range shape {
		var next []any
		for _, leaf := range leaves {
			row, ok := leaf.([]any)
			if !ok || len(row) != size {
				return nil, errors.New("a tensor's rows must all have one length")
			}
			next = append(next, row...)
		}
		leaves = next
	}

	floats, ints, bools := make([]float32, len(leaves)), make([]int64, len(leaves)), make([]bool, len(leaves))
	anyFloat, anyInt := len(leaves) == 0, false
	for i, leaf := range leaves {
		switch v := leaf.(type) {
		case float64:
			if floats[i], anyFloat = float32(v), true; math.IsInf(float64(floats[i]), 0) {
				return nil, fmt.Errorf("%v is too large for a float32; give a .npy file of float64", v)
			}
		case int64:
			floats[i], ints[i], anyInt = float32(v), v, true
		case bool:
			if v {
				floats[i], ints[i], bools[i] = 1, 1, true
			}
		default:
			return nil, fmt.Errorf("a tensor holds numbers in rows of one length, not %v", leaf)
		}
	}
	flat := torchbind.FromSlice(bools)
	if anyFloat {
		flat = torchbind.FromSlice(floats)
	} else if anyInt {
		flat = torchbind.FromSlice(ints)
	}
	tensor := torchbind.FromBytes(flat.DType(), flat.Bytes(), shape...)
	return tensor, tensor.Err()
}
