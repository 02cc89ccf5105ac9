package bench

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func tensors(t *testing.T, shapes Shapes, name string) (all []*torchbind.Tensor) {
	inputs, err := shapes.inputs(name, nil, torchbind.Method{})
	require.NoError(t, err)
	for _, arguments := range inputs {
		all = append(all, arguments[0].(*torchbind.Tensor))
	}
	return all
}

func TestImagesHaveThePeersScales(t *testing.T) {
	images := tensors(t, Shapes{Batch: 2, DType: "float16"}, "image_a")
	require.Len(t, images, 4)
	for i, want := range []float64{0.7, 0.85, 1, 1.15} {
		require.Equal(t, "float16[2x3x224x224]", images[i].String())
		var squares float64
		for _, x := range images[i].Float64s() {
			squares += x * x
		}
		require.InEpsilon(t, want, math.Sqrt(squares/float64(images[i].Len())), 0.01)
	}
}

func TestTextsTakeEachLengthOnce(t *testing.T) {
	var lengths, all []int
	for i, text := range tensors(t, Shapes{MinLength: 16, MaxLength: 128}, "text_a") {
		lengths, all = append(lengths, text.Shape()[1]), append(all, 16+i)
	}
	require.Len(t, lengths, 113)
	require.ElementsMatch(t, all, lengths)
	require.Equal(t, []int{16, 25, 34, 43, 52, 61, 70, 79, 88, 97, 106, 115, 124, 20}, lengths[:14], "7919 mod 113 is 9")
	require.Equal(t, "int64[1x128]", tensors(t, Shapes{}, "text_a")[3].String())
}
