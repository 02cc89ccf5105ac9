package torchbind

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDifferenceMeasuresFloats(t *testing.T) {
	vector := func(values ...float64) *Tensor { return FromSlice(values) }
	nan, inf := math.NaN(), math.Inf(1)
	for name, c := range map[string]struct {
		got, want any
		relative  float64
	}{
		"equal":           {Tuple{vector(1), "a", nil, Scalar(3)}, Tuple{vector(1), "a", nil, Scalar(3)}, 0},
		"signed zero":     {vector(math.Copysign(0, -1), nan, inf), vector(0, -nan, inf), 0},
		"norms":           {vector(3, 5), vector(3, 4), 1. / 5},
		"beside a NaN":    {vector(3, nan, 5), vector(3, nan, 4), 1. / 5},
		"worst leaf":      {[]any{11., 3., 1.}, []any{10., 2., 1.}, 1. / 2},
		"complex":         {3 + 5i, 3 + 4i, 1. / 5},
		"huge":            {vector(3e300, 5e300), vector(3e300, 4e300), 1. / 5},
		"tiny":            {vector(3e-300, 5e-300), vector(3e-300, 4e-300), 1. / 5},
		"vanishing":       {vector(1e300, 1e-300), vector(1e300, 0), math.SmallestNonzeroFloat64},
		"against zeros":   {vector(1), vector(0), inf},
		"unexpected NaN":  {vector(nan), vector(1), inf},
		"missing NaN":     {vector(1), vector(nan), inf},
		"wrong infinity":  {vector(-inf), vector(inf), inf},
		"true either way": {FromBytes(Bool, []byte{2}), Scalar(true), 0},
	} {
		relative, err := Difference(c.got, c.want)
		require.NoError(t, err, name)
		if c.relative != relative {
			assert.InEpsilon(t, c.relative, relative, 1e-12, name)
		}
	}
}

func TestDifferenceRefusesAnythingElse(t *testing.T) {
	for want, pair := range map[string][2]any{
		"got int64, want float64":            {int64(1), 1.0},
		"got torchbind.Tuple, want []":       {Tuple{}, []any{}},
		"got 1 items, want 0":                {Tuple{nil}, Tuple{}},
		`item 0 is ["a"], want ["b"]`:        {Dict{{"a", 1}}, Dict{{"b", 1}}},
		"the keys differ":                    {Dict{{Scalar(1), 1}}, Dict{{Scalar(2), 1}}},
		"named tuple A, want named tuple B":  {NamedTuple{Type: "A"}, NamedTuple{Type: "B"}},
		`result[0]["k"]: got "x", want "y"`:  {Tuple{Dict{{"k", "x"}}}, Tuple{Dict{{"k", "y"}}}},
		"got float32[], want float64[]":      {Scalar(float32(1)), Scalar(1.0)},
		"got int64[1], want int64[]":         {FromSlice([]int{1}), Scalar(1)},
		"1 of int64[2] is 9007199254740993,": {FromSlice([]int{0, 1<<53 + 1}), FromSlice([]int{0, 1 << 53})},
		"is nil":                             {(*Tensor)(nil), Scalar(1)},
	} {
		_, err := Difference(pair[0], pair[1])
		assert.ErrorContains(t, err, want)
	}
}
