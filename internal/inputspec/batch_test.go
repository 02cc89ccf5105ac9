package inputspec

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func TestBatchRepeatsSamples(t *testing.T) {
	ints := func(values []int64, shape ...int) *torchbind.Tensor { return torchbind.FromSlice(values, shape...) }
	x, table := ints([]int64{1, 2, 3, 4}, 2, 2), ints([]int64{7, 8, 9}, 3)

	found, err := NewBatch([]any{"text", x, table, torchbind.Named("more", []any{x})}, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"Nx2", "Nx2"}, found.Shapes())
	got, err := found.At(3)
	require.NoError(t, err)
	longer := ints([]int64{1, 2, 3, 4, 1, 2}, 3, 2)
	require.Equal(t, []any{"text", longer, table, torchbind.Named("more", []any{longer})}, got)

	given, err := NewBatch([]any{x, x}, []int{NoBatch, 1})
	require.NoError(t, err)
	for size, want := range map[int][]int64{1: {1, 3}, 3: {1, 2, 1, 3, 4, 3}} {
		got, err = given.At(size)
		require.NoError(t, err)
		require.Equal(t, []any{x, ints(want, 2, size)}, got)
	}
	_, err = given.At(1 << 40)
	require.ErrorContains(t, err, "may take at most")

	for want, dims := range map[string][]int{
		"give one for each": {0}, "has no dimension 1": {0, 1}, "differ: 2 and 3": {0, 0}, "no input is a tensor": {-1, -1},
	} {
		_, err := NewBatch([]any{x, table}, dims)
		require.ErrorContains(t, err, want)
	}
}
