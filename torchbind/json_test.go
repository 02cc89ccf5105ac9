package torchbind

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResultsAsJSON(t *testing.T) {
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e-300}
	for want, value := range map[string]any{
		`{"dtype":"float32","shape":[1,2],"data":[0.1,1000000]}`:                       FromSlice([]float32{0.1, 1e6}, 1, 2),
		`{"dtype":"float64","shape":[4],"data":["NaN","Infinity","-Infinity",1e-300]}`: FromSlice(special),
		`{"dtype":"int64","shape":[],"data":[-9007199254740993]}`:                      Scalar(-1<<53 - 1),
		`{"dtype":"uint64","shape":[],"data":[18446744073709551615]}`:                  Scalar[uint64](math.MaxUint64),
		`{"dtype":"bool","shape":[2],"data":[true,false]}`:                             FromSlice([]bool{true, false}),
		`{"dtype":"complex64","shape":[2],"data":[[1,2],[3,-4]]}`:                      FromSlice([]complex64{1 + 2i, 3 - 4i}),

		`{"z":null,"3":["NaN",[0,1]],"a\"":{}}`:  Dict{{"z", nil}, {int64(3), []any{math.NaN(), 1i}}, {`a"`, Dict{}}},
		`{"b":[],"a":{"on":"cpu"}}`:              NamedTuple{"T", []string{"b", "a"}, []any{Tuple{}, Object{"O", []string{"on"}, []any{DeviceName("cpu")}}}},
		`[{"type":"E","name":"A","value":1}]`:    Tuple{Enum{"E", "A", int64(1)}},
		`{"dtype":"int8","shape":[0],"data":[]}`: FromSlice[int8](nil),
	} {
		for _, marshal := range []func(any) ([]byte, error){json.Marshal, MarshalValue} {
			got, err := marshal(value)
			require.NoError(t, err)
			assert.Equal(t, want, string(got))
		}
	}
	_, err := MarshalValue(Dict{{"x", []any{FromSlice([]int8{1}, 2)}}})
	assert.ErrorContains(t, err, "takes 2 elements")
}
