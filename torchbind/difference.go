package torchbind

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// Difference compares two results. It returns an error, with the path, if they
// differ in structure, dtype or shape, or in anything but floating-point values.
//
// Otherwise it returns the largest relative error of any floating-point tensor
// or number: the Euclidean norm of got - want over that of want. This is 0 only
// if all values are equal, and never NaN. A NaN or an infinity matches only
// itself; any other pairing, or any error against all zeros, gives +Inf.
func Difference(got, want any) (float64, error) { return differenceAt("result", got, want) }

func differenceAt(path string, got, want any) (float64, error) {
	if g, w := describeKind(got), describeKind(want); g != w {
		return 0, fmt.Errorf("%s: got %s, want %s", path, g, w)
	}
	wants, ok := membersOf(want)
	if !ok {
		relative, err := leafDifference(got, want)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		return relative, nil
	}
	gots, _ := membersOf(got)
	if len(gots) != len(wants) {
		return 0, fmt.Errorf("%s: got %d items, want %d", path, len(gots), len(wants))
	}
	var worst float64
	for i, w := range wants {
		if gots[i].step != w.step {
			return 0, fmt.Errorf("%s: item %d is %s, want %s", path, i, gots[i].step, w.step)
		}
		relative, err := differenceAt(path+w.step, gots[i].value, w.value)
		if err == nil {
			err = compareTensorKeys(path+w.step, got, want, i)
		}
		if err != nil {
			return 0, err
		}
		worst = max(worst, relative)
	}
	return worst, nil
}

// compareTensorKeys covers the one kind of key that a path does not spell out.
func compareTensorKeys(path string, got, want any, i int) error {
	if dict, ok := want.(Dict); ok {
		if key, ok := dict[i].Key.(*Tensor); ok {
			if relative, err := Difference(got.(Dict)[i].Key, key); err != nil || relative != 0 {
				return fmt.Errorf("%s: the keys differ", path)
			}
		}
	}
	return nil
}

func describeKind(value any) string {
	switch v := value.(type) {
	case NamedTuple:
		return "named tuple " + v.Type
	case Object:
		return "object " + v.Type
	}
	return fmt.Sprintf("%T", value)
}

// leafDifference takes two values of one Go type.
func leafDifference(got, want any) (float64, error) {
	switch w := want.(type) {
	case *Tensor:
		return tensorDifference(got.(*Tensor), w)
	case float64:
		return tensorDifference(Scalar(got.(float64)), Scalar(w))
	case complex128:
		return tensorDifference(Scalar(got.(complex128)), Scalar(w))
	}
	if !reflect.DeepEqual(got, want) {
		return 0, fmt.Errorf("got %#v, want %#v", got, want)
	}
	return 0, nil
}

func tensorDifference(got, want *Tensor) (float64, error) {
	if err := errors.Join(got.Err(), want.Err()); err != nil {
		return 0, err
	}
	if got.dtype != want.dtype || !slices.Equal(got.shape, want.shape) {
		return 0, fmt.Errorf("got %v, want %v", got, want)
	}
	if string(got.data) == string(want.data) {
		return 0, nil
	}
	d := want.dtype
	if d.IsFloat() {
		return floatDifference(d.part(), got.data, want.data), nil
	}
	for i := range want.Len() {
		if g, w := exactElement(got, i), exactElement(want, i); g != w {
			return 0, fmt.Errorf("element %d of %v is %v, want %v", i, want, g, w)
		}
	}
	return 0, nil
}

func exactElement(t *Tensor, i int) any {
	switch dtypes[t.dtype].class {
	case classBool:
		return t.data[i] != 0
	case classSigned:
		return t.dtype.intAt(t.data, i)
	}
	return t.dtype.bitsAt(t.data, i)
}

func floatDifference(d DType, got, want []byte) float64 {
	var errorNorm, wantNorm scaledNorm
	for i := range len(want) / d.Size() {
		g, w := d.floatAt(got, i), d.floatAt(want, i)
		switch same := cmp.Compare(g, w) == 0; { // unlike ==, true for two NaNs
		case g-g == 0 && w-w == 0: // both are finite
			errorNorm.add(g - w)
			wantNorm.add(w)
		case !same:
			return math.Inf(1)
		}
	}
	switch {
	case errorNorm.scale == 0:
		return 0
	case wantNorm.scale == 0 || math.IsInf(errorNorm.scale, 0):
		return math.Inf(1)
	}
	relative := errorNorm.scale / wantNorm.scale * math.Sqrt(errorNorm.squares/wantNorm.squares)
	return max(relative, math.SmallestNonzeroFloat64)
}

// A scaledNorm is scale * sqrt(squares). Keeping the largest term apart stops
// the squares from overflowing or vanishing.
type scaledNorm struct{ scale, squares float64 }

func (n *scaledNorm) add(v float64) {
	if v = math.Abs(v); v > n.scale {
		ratio := n.scale / v
		n.scale, n.squares = v, 1+n.squares*ratio*ratio
	} else if v > 0 {
		ratio := v / n.scale
		n.squares += ratio * ratio
	}
}
