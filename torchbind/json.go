package torchbind

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
)

// MarshalValue returns any result as JSON. Unlike [json.Marshal] it also takes
// the numbers that JSON lacks, bare or in a list: NaN and the infinities become
// "NaN", "Infinity" and "-Infinity", and a complex number becomes [re, im].
func MarshalValue(value any) ([]byte, error) { return appendValueJSON(nil, value) }

// MarshalJSON returns {"dtype", "shape", "data"}, with the data as one flat list
// in row-major order. Integers are exact; other numbers are as in [MarshalValue].
func (t *Tensor) MarshalJSON() ([]byte, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	out := fmt.Appendf(nil, `{"dtype":"%v","shape":[`, t.dtype)
	for i, n := range t.shape {
		out = strconv.AppendInt(appendJSONComma(out, i), int64(n), 10)
	}
	out = append(out, `],"data":[`...)
	part, width := t.dtype.part(), 32
	if part == Float64 {
		width = 64
	}
	for i := range t.Len() {
		out = appendJSONComma(out, i)
		switch dtypes[t.dtype].class {
		case classBool:
			out = strconv.AppendBool(out, t.data[i] != 0)
		case classSigned:
			out = strconv.AppendInt(out, part.intAt(t.data, i), 10)
		case classUnsigned:
			out = strconv.AppendUint(out, part.bitsAt(t.data, i), 10)
		case classFloat:
			out = appendFloatJSON(out, part.floatAt(t.data, i), width)
		case classComplex:
			out = appendComplexJSON(out, part.floatAt(t.data, 2*i), part.floatAt(t.data, 2*i+1), width)
		}
	}
	return append(out, "]}"...), nil
}

// MarshalJSON returns a JSON array.
func (t Tuple) MarshalJSON() ([]byte, error) { return MarshalValue(t) }

// MarshalJSON returns a JSON object in d's order, with every key as a string.
func (d Dict) MarshalJSON() ([]byte, error) { return MarshalValue(d) }

// MarshalJSON returns a JSON object of t's fields, in order.
func (t NamedTuple) MarshalJSON() ([]byte, error) { return MarshalValue(t) }

// MarshalJSON returns a JSON object of o's attributes, in order.
func (o Object) MarshalJSON() ([]byte, error) { return MarshalValue(o) }

func appendValueJSON(out []byte, value any) (_ []byte, err error) {
	var text []byte
	switch v := value.(type) {
	case float64:
		return appendFloatJSON(out, v, 64), nil
	case complex128:
		return appendComplexJSON(out, real(v), imag(v), 64), nil
	case NamedTuple:
		return appendValueJSON(out, Object(v))
	case Object:
		return appendValueJSON(out, v.entries())
	case Tuple:
		return appendValueJSON(out, []any(v))
	case []any:
		out = append(out, '[')
		for i, item := range v {
			if out, err = appendValueJSON(appendJSONComma(out, i), item); err != nil {
				return nil, err
			}
		}
		return append(out, ']'), nil
	case Dict:
		out = append(out, '{')
		for i, entry := range v {
			key, _ := json.Marshal(fmt.Sprint(entry.Key)) // a string always marshals
			out = append(append(appendJSONComma(out, i), key...), ':')
			if out, err = appendValueJSON(out, entry.Value); err != nil {
				return nil, err
			}
		}
		return append(out, '}'), nil
	case *Tensor: // json.Marshal would scan the whole text again
		text, err = v.MarshalJSON()
	default:
		text, err = json.Marshal(v)
	}
	if err != nil {
		return nil, err
	}
	return append(out, text...), nil
}

func appendJSONComma(out []byte, index int) []byte {
	if index == 0 {
		return out
	}
	return append(out, ',')
}

// appendFloatJSON writes the fewest digits that identify v among floats of that width.
func appendFloatJSON(out []byte, v float64, width int) []byte {
	switch size := math.Abs(v); {
	case math.IsNaN(v):
		return append(out, `"NaN"`...)
	case math.IsInf(v, 1):
		return append(out, `"Infinity"`...)
	case math.IsInf(v, -1):
		return append(out, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21): // as encoding/json does
		return strconv.AppendFloat(out, v, 'e', -1, width)
	}
	return strconv.AppendFloat(out, v, 'f', -1, width)
}

func appendComplexJSON(out []byte, re, im float64, width int) []byte {
	out = appendFloatJSON(append(out, '['), re, width)
	return append(appendFloatJSON(append(out, ','), im, width), ']')
}
