package torchbind

import (
	"fmt"
	"strings"
)

// DType is the type of a tensor's elements.
type DType uint8

// The values are those of c10::ScalarType, so they cross to libtorch as they
// are. The gaps are its quantised and sub-byte types, which have no dense form.
const (
	Uint8          DType = 0
	Int8           DType = 1
	Int16          DType = 2
	Int32          DType = 3
	Int64          DType = 4
	Float16        DType = 5
	Float32        DType = 6
	Float64        DType = 7
	Complex32      DType = 8
	Complex64      DType = 9
	Complex128     DType = 10
	Bool           DType = 11
	BFloat16       DType = 15
	Float8E5M2     DType = 23
	Float8E4M3FN   DType = 24
	Float8E5M2FNUZ DType = 25
	Float8E4M3FNUZ DType = 26
	Uint16         DType = 27
	Uint32         DType = 28
	Uint64         DType = 29
	Float8E8M0FNU  DType = 44
)

type dtypeClass uint8

const (
	classBool dtypeClass = iota + 1
	classSigned
	classUnsigned
	classFloat
	classComplex
)

// dtypes has a row for every DType value; those of unknown types are zero.
var dtypes = [256]struct {
	name, alias string
	size        int
	class       dtypeClass
}{
	Uint8:          {"uint8", "byte", 1, classUnsigned},
	Int8:           {"int8", "char", 1, classSigned},
	Int16:          {"int16", "short", 2, classSigned},
	Int32:          {"int32", "int", 4, classSigned},
	Int64:          {"int64", "long", 8, classSigned},
	Float16:        {"float16", "half", 2, classFloat},
	Float32:        {"float32", "float", 4, classFloat},
	Float64:        {"float64", "double", 8, classFloat},
	Complex32:      {"complex32", "chalf", 4, classComplex},
	Complex64:      {"complex64", "cfloat", 8, classComplex},
	Complex128:     {"complex128", "cdouble", 16, classComplex},
	Bool:           {"bool", "", 1, classBool},
	BFloat16:       {"bfloat16", "bf16", 2, classFloat},
	Float8E5M2:     {"float8_e5m2", "", 1, classFloat},
	Float8E4M3FN:   {"float8_e4m3fn", "", 1, classFloat},
	Float8E5M2FNUZ: {"float8_e5m2fnuz", "", 1, classFloat},
	Float8E4M3FNUZ: {"float8_e4m3fnuz", "", 1, classFloat},
	Uint16:         {"uint16", "", 2, classUnsigned},
	Uint32:         {"uint32", "", 4, classUnsigned},
	Uint64:         {"uint64", "", 8, classUnsigned},
	Float8E8M0FNU:  {"float8_e8m0fnu", "", 1, classFloat},
}

// ParseDType returns the type that PyTorch calls name, such as "float32",
// "torch.int64", "long" or "half". Case does not matter.
func ParseDType(name string) (DType, error) {
	want := strings.TrimPrefix(strings.ToLower(name), "torch.")
	var known []string
	for d := range dtypes {
		row := &dtypes[d]
		if row.size == 0 {
			continue
		}
		if want != "" && (want == row.name || want == row.alias) {
			return DType(d), nil
		}
		known = append(known, row.name)
	}
	return 0, fmt.Errorf("unknown dtype %q; use one of %s", name, strings.Join(known, ", "))
}

// Size returns the bytes in one element, or 0 if the type is unknown.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point or complex type.
func (d DType) IsFloat() bool { return dtypes[d].class == classFloat || d.IsComplex() }

// IsComplex reports whether an element is a real and an imaginary part.
func (d DType) IsComplex() bool { return dtypes[d].class == classComplex }

// String returns PyTorch's name for the type, such as "float32".
func (d DType) String() string {
	if d.Size() == 0 {
		return fmt.Sprintf("dtype(%d)", uint8(d))
	}
	return dtypes[d].name
}

// MarshalText returns PyTorch's name for the type.
func (d DType) MarshalText() ([]byte, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	return []byte(d.String()), nil
}

// UnmarshalText accepts what [ParseDType] does.
func (d *DType) UnmarshalText(text []byte) error {
	parsed, err := ParseDType(string(text))
	if err == nil {
		*d = parsed
	}
	return err
}

func (d DType) check() error {
	if d.Size() == 0 {
		return fmt.Errorf("%v has no form in Go; convert the tensor to a plain type such as float32", d)
	}
	return nil
}

// part returns the type of the real numbers that make up an element.
func (d DType) part() DType {
	switch d {
	case Complex32:
		return Float16
	case Complex64:
		return Float32
	case Complex128:
		return Float64
	}
	return d
}
