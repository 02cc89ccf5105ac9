package oip_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
)

func classes(t *testing.T, s *server, x oip.Tensor, output string, count int) ([]oip.Tensor, error) {
	response, err := s.Infer(t.Context(), oip.Request{Model: "m", Inputs: []oip.Tensor{x}, Classes: map[string]int{output: count}})
	return response.Outputs, err
}

func TestClassesOfEachRowHaveTheirLabels(t *testing.T) {
	s := start(t, configured(t, "echo", `max_batch_size: 2 dynamic_batching {}
		output {name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt"}`))
	x := fp32("x", []float32{1, 2.5, -3, 4, 4, 9}, 2, 3)
	assert.Equal(t, x.Data, mustInfer(t, s, "m", x)[0].Data)
	_, err := classes(t, s, x, "y", 2)
	assert.ErrorContains(t, err, "labels.txt")

	for _, labels := range []string{"tea cup\nnaïve", "\uFEFFtea cup\r\nnaïve\r\n"} {
		files{"m/labels.txt": []byte(labels)}.Write(t, s.Dir)
		got, err := classes(t, s, x, "y", 2)
		require.NoError(t, err)
		want := []string{"2.500000:1:naïve", "1.000000:0:tea cup", "9.000000:2", "4.000000:0:tea cup"}
		assert.Equal(t, []oip.Tensor{oiptest.Strings("y", want, 2, 2)}, got)
	}

	configured(t, "echo", `output {name: "y" data_type: TYPE_FP32 label_filename: "../m/labels.txt"}`).Write(t, s.Dir)
	require.NoError(t, s.Load(t.Context(), "m"))
	_, err = classes(t, s, x, "y", 2)
	assert.ErrorContains(t, err, "leaves the model's folder")
}

func TestClassesWithNoBatchDimensionCoverTheWholeTensor(t *testing.T) {
	s := start(t, files{"m.pt": oiptest.Model(t, "echo")})
	for _, c := range []struct {
		x    oip.Tensor
		want []string
	}{
		{fp32("x", []float32{float32(math.NaN()), 1, 3, 2}, 1, 2, 2), []string{"3.000000:2", "2.000000:3", "1.000000:1"}},
		{int64s("x", []int64{1 << 60, 1<<60 + 1}), []string{"1152921504606846977:1", "1152921504606846976:0"}},
		{oiptest.Tensor("x", "UINT64", []uint64{1 << 63}), []string{"9223372036854775808:0"}},
		{oiptest.Tensor("x", "INT8", []int8{-2, 7}), []string{"7:1", "-2:0"}},
		{fp32("x", nil), nil},
	} {
		got, err := classes(t, s, c.x, "OUTPUT__0", 3)
		require.NoError(t, err)
		assert.Equal(t, []oip.Tensor{oiptest.Strings("OUTPUT__0", c.want)}, got)
	}
	_, err := classes(t, s, oiptest.Tensor("x", "BOOL", []bool{true}), "OUTPUT__0", 1)
	assert.ErrorContains(t, err, "only numbers")
	_, err = classes(t, s, fp32("x", nil), "OUTPUT__0", -1)
	assert.ErrorContains(t, err, "above 0")
}
