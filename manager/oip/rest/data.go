package rest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/x448/float16"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

// A dataParser reads a JSON array straight into a tensor's raw form.
type dataParser struct {
	tensor   oip.Tensor
	text     []byte
	at       int
	out      []byte
	element  func(out, token []byte) ([]byte, bool)
	float32s bool
}

// parseData reads an array that is flat, or is nested just as the shape says.
func parseData(t oip.Tensor, array []byte, lease *oip.Lease) ([]byte, error) {
	count, err := t.Len()
	if err != nil {
		return nil, err
	}
	if count > len(array)/2 {
		return nil, invalid("input %q has too little data for shape %v", t.Name, t.Shape)
	}
	p := dataParser{tensor: t, text: array, element: appendText, float32s: t.Datatype == "FP32"}
	size := 4*count + len(array)
	if dtype, ok := t.DType(); ok {
		size, p.element = count*dtype.Size(), elementParser(dtype)
	}
	if p.out, err = lease.Buffer(size); err != nil {
		return nil, err
	}
	p.out = p.out[:0]
	shape := []int64{int64(count)}
	if len(t.Shape) > 1 && array[skipSpace(array, 1)] == '[' {
		shape = t.Shape
	}
	err = p.array(shape)
	return p.out, err
}

func (p *dataParser) array(shape []int64) error {
	if !p.take('[') {
		return p.misshapen()
	}
	for i := range shape[0] {
		if i > 0 && !p.take(',') {
			return p.misshapen()
		}
		if len(shape) > 1 {
			if err := p.array(shape[1:]); err != nil {
				return err
			}
			continue
		}
		if p.float32s && p.plainFloat32() {
			continue
		}
		token := p.token()
		if len(token) == 0 {
			return p.misshapen()
		}
		var ok bool
		if p.out, ok = p.element(p.out, token); !ok {
			return invalid("input %q has the element %.40q, which is not %s", p.tensor.Name, token, p.tensor.Datatype)
		}
	}
	if !p.take(']') {
		return p.misshapen()
	}
	return nil
}

func (p *dataParser) misshapen() error {
	return invalid("input %q: at byte %d, its data stops being an array of shape %v, flat or nested", p.tensor.Name, p.at, p.tensor.Shape)
}

func (p *dataParser) take(c byte) bool {
	if p.at = skipSpace(p.text, p.at); p.at == len(p.text) || p.text[p.at] != c {
		return false
	}
	p.at++
	return true
}

// token gives the next string, with its quotes, or the next word.
func (p *dataParser) token() []byte {
	text, start := p.text, skipSpace(p.text, p.at)
	end := start
	if end < len(text) && text[end] == '"' {
		end = min(endOfString(text, end)+1, len(text))
	} else {
		for end < len(text) && text[end] > ' ' && text[end] != ',' && text[end] != ']' && text[end] != '[' {
			end++
		}
	}
	p.at = end
	return text[start:end]
}

// plainFloat32 reads a number such as -0.125 in one pass, and leaves any other to strconv, which is slower.
//
// The quotient of its digits and an exact power of ten is within two float64 steps of the number. So it rounds to the
// same float32, unless it is that near to halfway between two.
func (p *dataParser) plainFloat32() bool {
	const maxExactPower, half, margin = 22, 1 << 28, 4 // a float64 has 29 bits more than a float32
	text, i := p.text, skipSpace(p.text, p.at)
	var sign uint32
	if i < len(text) && text[i] == '-' {
		sign = 1
	}
	start := i + int(sign)
	digits, end := scanDigits(0, text, start)
	places := 0
	if point := end; point < len(text) && text[point] == '.' {
		digits, end = scanDigits(digits, text, point+1)
		places = end - point - 1
	}
	if end == start || text[start] == '.' || places > maxExactPower || end == len(text) || text[end] != ',' && text[end] != ']' {
		return false
	}
	quotient := float64(digits) / math.Pow10(places)
	if extra := math.Float64bits(quotient) % (2 * half); extra-(half-margin) <= 2*margin {
		return false
	}
	p.out, p.at = binary.LittleEndian.AppendUint32(p.out, math.Float32bits(float32(quotient))|sign<<31), end
	return true
}

// scanDigits adds digits to a number, and stops before it could overflow.
func scanDigits(number int64, text []byte, i int) (_ int64, end int) {
	for ; i < len(text) && text[i]-'0' < 10 && number < math.MaxInt64/10; i++ {
		number = 10*number + int64(text[i]-'0')
	}
	return number, i
}

func appendText(out, token []byte) ([]byte, bool) {
	if len(token) < 2 || token[0] != '"' || !utf8.Valid(token) {
		return out, false
	}
	if bytes.IndexByte(token, '\\') < 0 {
		return oip.AppendString(out, token[1:len(token)-1]), true
	}
	var text string
	err := json.Unmarshal(token, &text)
	return oip.AppendString(out, text), err == nil
}

// elementParser refuses a number that the type cannot hold, and rounds only floating-point ones.
func elementParser(dtype torchbind.DType) func(out, token []byte) ([]byte, bool) {
	size := dtype.Size()
	var parse func(token []byte) (uint64, bool)
	switch dtype {
	case torchbind.Bool:
		parse = parseBool
	case torchbind.Int8, torchbind.Int16, torchbind.Int32, torchbind.Int64:
		parse = func(token []byte) (uint64, bool) {
			n, err := strconv.ParseInt(string(token), 10, 8*size)
			return uint64(n), err == nil
		}
	case torchbind.Uint8, torchbind.Uint16, torchbind.Uint32, torchbind.Uint64:
		parse = func(token []byte) (uint64, bool) {
			n, err := strconv.ParseUint(string(token), 10, 8*size)
			return n, err == nil
		}
	default:
		parse = func(token []byte) (uint64, bool) { return parseFloat(token, dtype) }
	}
	return func(out, token []byte) ([]byte, bool) {
		bits, ok := parse(token)
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], bits)
		return append(out, word[:size]...), ok
	}
}

func parseBool(token []byte) (uint64, bool) {
	switch string(token) {
	case "true", "1":
		return 1, true
	case "false", "0":
		return 0, true
	}
	return 0, false
}

// parseFloat also takes NaN, Infinity and -Infinity, bare or in quotes.
func parseFloat(token []byte, dtype torchbind.DType) (uint64, bool) {
	width, quoted := 32, token[0] == '"'
	if dtype == torchbind.Float64 {
		width = 64
	}
	if quoted {
		token = bytes.Trim(token, `"`)
	}
	f, err := strconv.ParseFloat(string(token), width)
	finite := !math.IsNaN(f) && !math.IsInf(f, 0)
	ok := err == nil && (!quoted || !finite)
	switch dtype {
	case torchbind.Float32:
		return uint64(math.Float32bits(float32(f))), ok
	case torchbind.Float16:
		half := float16.Fromfloat32(float32(f))
		return uint64(half), ok && half.IsFinite() == finite
	case torchbind.BFloat16:
		half := torchbind.NewBFloat16(float32(f))
		return uint64(half), ok && (!finite || !math.IsInf(float64(half.Float32()), 0))
	}
	return math.Float64bits(f), ok
}
