package torchbind

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDictGet(t *testing.T) {
	key := Scalar(1)
	dict := Dict{{"a", nil}, {int64(3), "three"}, {0.5, "half"}, {key, "tensor"}, {Tuple{1}, "tuple"}}
	for key, want := range map[any]any{"a": nil, 3: "three", uint8(3): "three", float32(0.5): "half", key: "tensor"} {
		got, ok := dict.Get(key)
		assert.True(t, ok, key)
		assert.Equal(t, want, got)
	}
	for _, missing := range []any{"b", 3.0, nil, Scalar(1), Tuple{2}} {
		_, ok := dict.Get(missing)
		assert.False(t, ok, missing)
	}
}

func TestFieldGet(t *testing.T) {
	tuple := NamedTuple{Fields: []string{"a", "b", "valueless"}, Values: []any{1, 2}}
	got, ok := tuple.Get("b")
	assert.True(t, ok)
	assert.Equal(t, 2, got)
	for _, missing := range []string{"c", "valueless"} {
		_, ok = tuple.Get(missing)
		assert.False(t, ok)
	}
}

func ExampleWalk() {
	result := Tuple{
		NamedTuple{Type: "Output", Fields: []string{"logits"}, Values: []any{FromSlice([]float32{1, 2}, 1, 2)}},
		Dict{{"boxes", []any{1.5, nil}}, {int64(7), Object{Fields: []string{"label"}, Values: []any{"cat"}}}},
	}
	Walk(result, func(path string, leaf any) { fmt.Println(path, leaf) })
	// Output:
	// [0].logits float32[1x2]
	// [1]["boxes"][0] 1.5
	// [1]["boxes"][1] <nil>
	// [1][7].label cat
}
