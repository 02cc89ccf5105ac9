package inputspec

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

// bind makes arguments for a method whose parameters have these types, and are called a, b and so on.
func bind(t *testing.T, types []string, texts ...string) ([]any, error) {
	t.Helper()
	specs, err := ParseAll(texts)
	require.NoError(t, err)
	var method torchbind.Method
	for i, name := range types {
		method.Parameters = append(method.Parameters, torchbind.Parameter{Name: string(rune('a' + i)), Type: name})
	}
	return Arguments(specs, method, 0)
}

func TestLiteralsBecomeTheTensorsThatTorchWouldMake(t *testing.T) {
	for text, want := range map[string]struct {
		tensor string
		values []float64
	}{
		"[[1,2,3],[4,5,6]]": {"int64[2x3]", []float64{1, 2, 3, 4, 5, 6}},
		"[1,2.5,true]":      {"float32[3]", []float64{1, 2.5, 1}},
		"[true,7]":          {"int64[2]", []float64{1, 7}},
		"[true,false]":      {"bool[2]", []float64{1, 0}},
		"[[],[]]":           {"float32[2x0]", []float64{}},
		"3":                 {"int64[]", []float64{3}},
	} {
		values, err := bind(t, []string{"Optional[Tensor]"}, text)
		require.NoError(t, err, text)
		got := values[0].(*torchbind.Tensor)
		require.Equal(t, want.tensor, got.String())
		require.Equal(t, want.values, got.Float64s())
	}
}

func TestOnlyWhatTheMethodWantsAsATensorBecomesOne(t *testing.T) {
	types := []string{"List[int]", "Optional[Tensor]", "List[Tensor]", "float", "Dict[str, Tensor]"}
	values, err := bind(t, types, "[1]", "null", "[[1],[2,3]]", `e={"k":[0.5]}`, "d=2", "unknown=[1]")
	require.NoError(t, err)
	require.Equal(t, []any{
		[]any{int64(1)},
		nil,
		[]any{torchbind.FromSlice([]int64{1}), torchbind.FromSlice([]int64{2, 3})},
		torchbind.Named("e", torchbind.Dict{{Key: "k", Value: torchbind.FromSlice([]float32{0.5})}}),
		torchbind.Named("d", int64(2)),
		torchbind.Named("unknown", []any{int64(1)}),
	}, values)
}

func TestLiteralsThatAreNoTensor(t *testing.T) {
	for text, want := range map[string]string{
		"[[1],[2,3]]": "one length", "[[1],2]": "one length", "[1,[2]]": "one length", `["a"]`: "holds numbers",
		"[1e300]": "too large for a float32",
		"[[1]," + strings.Repeat("2,", 5000) + "3]": "one length",
	} {
		_, err := bind(t, []string{"Tensor"}, text)
		require.ErrorContains(t, err, want)
		require.Less(t, len(err.Error()), 400)
	}
}
