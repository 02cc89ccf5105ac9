package oip_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
	"github.com/torchmem/torchmem/torchbind"
)

func TestEveryDatatypeComesBackUnchanged(t *testing.T) {
	s := start(t, oiptest.Flat(t, "echo"))
	for datatype, size := range map[string]int{
		"BOOL": 1, "UINT8": 1, "UINT16": 2, "UINT32": 4, "UINT64": 8, "INT8": 1, "INT16": 2, "INT32": 4, "INT64": 8,
		"FP16": 2, "BF16": 2, "FP32": 4, "FP64": 8,
	} {
		data := bytes.Repeat([]byte{1, 0, 1}, 2*size)
		x := oip.Tensor{Name: "x", Datatype: datatype, Shape: []int64{2, 3}, Data: append([]byte{9}, data...)[1:]} // unaligned
		want := oip.Tensor{Name: "OUTPUT__0", Datatype: datatype, Shape: []int64{2, 3}, Data: data}
		assert.Equal(t, []oip.Tensor{want}, mustInfer(t, s, "echo", x))
	}
}

func TestAnswersArePyTorchs(t *testing.T) {
	s := start(t, nil)
	for _, name := range []string{"mlp", "convnet", "embedding"} {
		c := fixture.Get(t, name)
		require.NoError(t, os.Symlink(c.Path, s.Dir+"/"+name+".0.pt"))
		x := c.Calls[0].Args[0].(*torchbind.Tensor)
		input := oip.Tensor{Name: "INPUT__0", Datatype: map[bool]string{true: "FP32", false: "INT64"}[x.DType().IsFloat()], Data: x.Bytes()}
		for _, size := range x.Shape() {
			input.Shape = append(input.Shape, int64(size))
		}
		c.Check(t, fixture.CPU(t), c.Calls[0], mustInfer(t, s, name+".0", input)[0].Torch())
	}
}

func TestNamesWithoutAConfiguration(t *testing.T) {
	s := start(t, oiptest.Flat(t, "addsub", "dicts", "named", "words", "scalars", "detector"))
	type tensors = []oip.Tensor
	five, two := []float32{5}, []float32{2}
	addSub := tensors{fp32("OUTPUT__0", []float32{7}), fp32("OUTPUT__1", []float32{3})}
	scalar := func(name string, value float32) oip.Tensor { return fp32(name, []float32{value}, []int64{}...) }
	for _, c := range []struct {
		model        string
		inputs, want tensors
	}{
		{"addsub", tensors{fp32("b", two), fp32("a", five)}, addSub},
		{"addsub", tensors{fp32("INPUT__1", two), fp32("left__0", five)}, addSub},
		{"dicts", tensors{fp32("b", two), fp32("a", five)}, tensors{fp32("sum", []float32{7}), fp32("difference", []float32{3})}},
		{"named", tensors{fp32("x", five)}, tensors{fp32("low", []float32{4}), fp32("high", []float32{6})}},
		{"words", tensors{oiptest.Strings("words", []string{"", "a\x00\xff"})},
			tensors{oiptest.Strings("OUTPUT__0", []string{"!", "a\x00\xff!"}), int64s("OUTPUT__1", []int64{0, 3})}},
		{"words", tensors{oiptest.Strings("words", nil)}, tensors{oiptest.Strings("OUTPUT__0", nil), int64s("OUTPUT__1", nil)}},
		{"scalars", tensors{fp32("x", five)}, tensors{fp32("OUTPUT__0", five), oiptest.Strings("OUTPUT__1", []string{""})}},
		{"scalars", tensors{fp32("x", five), oiptest.Strings("tag", []string{"t"}), fp32("scale", two)},
			tensors{fp32("OUTPUT__0", []float32{10}), oiptest.Strings("OUTPUT__1", []string{"t"})}},
		{"scalars", tensors{
			fp32("x", five), fp32("bias", two), oiptest.Tensor("shift", "INT8", []int8{-3}), oiptest.Tensor("negate", "BOOL", []bool{true}),
		}, tensors{fp32("OUTPUT__0", []float32{-4}), oiptest.Strings("OUTPUT__1", []string{""})}},
		{"detector", tensors{fp32("images", []float32{1, 2, 3, 4}, 2, 2)}, tensors{scalar("OUTPUT__0.total", 3), scalar("OUTPUT__1.total", 7)}},
	} {
		assert.Equal(t, c.want, mustInfer(t, s, c.model, c.inputs...), c.model)
	}

	response, err := s.Infer(t.Context(), oip.Request{Model: "named", Inputs: tensors{fp32("x", five)}, Outputs: []string{"high"}})
	require.NoError(t, err)
	assert.Equal(t, oip.Response{Version: "1", Outputs: tensors{fp32("high", []float32{6})}}, response)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	s := start(t, oiptest.Flat(t, "addsub", "words", "scalars", "dicts", "detector"))
	type tensors = []oip.Tensor
	one := []float32{1}
	a, b, x := fp32("a", one), fp32("b", one), fp32("x", one)
	for cause, request := range map[string]oip.Request{
		"no input for b":         {Model: "addsub", Inputs: tensors{a}},
		`no input "c"`:           {Model: "addsub", Inputs: tensors{a, fp32("c", one)}},
		`no input "INPUT__2"`:    {Model: "addsub", Inputs: tensors{a, fp32("INPUT__2", one)}},
		"gives a a second time":  {Model: "addsub", Inputs: tensors{a, fp32("INPUT__0", one)}},
		"not the 2 elements":     {Model: "addsub", Inputs: tensors{a, fp32("b", one, 2)}},
		"negative":               {Model: "addsub", Inputs: tensors{a, fp32("b", one, -1)}},
		"too large to address":   {Model: "addsub", Inputs: tensors{a, fp32("b", one, 1<<40, 1<<40)}},
		"not a datatype":         {Model: "addsub", Inputs: tensors{a, oiptest.Tensor("b", "float", one)}},
		"0 or 1":                 {Model: "addsub", Inputs: tensors{a, oiptest.Tensor("b", "BOOL", []uint8{2})}},
		"passed as b: Tensor":    {Model: "addsub", Inputs: tensors{a, oiptest.Strings("b", []string{"1"})}},
		"must match the size":    {Model: "addsub", Inputs: tensors{fp32("a", []float32{1, 2}), fp32("b", []float32{1, 2, 3})}},
		`no output "OUTPUT__2"`:  {Model: "addsub", Inputs: tensors{a, b}, Outputs: []string{"OUTPUT__2"}},
		`no output "product"`:    {Model: "dicts", Inputs: tensors{a, b}, Outputs: []string{"product"}},
		"twice":                  {Model: "dicts", Inputs: tensors{a, b}, Outputs: []string{"sum", "sum"}},
		"not the 1 elements":     {Model: "words", Inputs: tensors{oiptest.Tensor("words", "BYTES", []uint8{9, 0, 0, 0, 'a'}, 1)}},
		"passed as shift: int":   {Model: "scalars", Inputs: tensors{x, fp32("shift", one)}},
		"shift: int takes one":   {Model: "scalars", Inputs: tensors{x, int64s("shift", []int64{1, 2})}},
		"largest TorchScript in": {Model: "scalars", Inputs: tensors{x, oiptest.Tensor("shift", "UINT64", []uint64{1 << 63})}},
	} {
		_, err := s.Infer(t.Context(), request)
		assert.ErrorContains(t, err, cause)
		status, _ := oip.Status(err)
		assert.Equal(t, 400, status, cause)
	}
	for _, count := range []int64{1 << 40, 1 << 20} { // a million tensors take more than all the room in flight
		_, err := infer(t, s, "detector", fp32("images", nil, count, 0))
		assert.ErrorIs(t, err, oip.ErrRequestTooLarge)
	}
}

func TestConfigurationNamesAndReshapes(t *testing.T) {
	s := start(t, configured(t, "addsub", `max_batch_size: 2
		input [{name: "left" data_type: TYPE_FP32 dims: [1] reshape {shape: []}},
		       {name: "right" data_type: TYPE_FP32 dims: [1] reshape {shape: []}}]
		output [{name: "minus__1" data_type: TYPE_FP32 dims: [1, 1] reshape {shape: []}}]`))
	left, right := fp32("left", []float32{5, 7}, 2, 1), fp32("right", []float32{2, 1}, 2, 1)
	assert.Equal(t, []oip.Tensor{fp32("minus__1", []float32{3, 6}, 2, 1, 1)}, mustInfer(t, s, "m", right, left))

	three := []float32{1, 2, 3}
	for cause, inputs := range map[string][]oip.Tensor{
		`"right" is missing`:      {left},
		`no input "a"`:            {left, fp32("a", []float32{2, 1}, 2, 1)},
		"takes FP32 [-1 1]":       {left, fp32("right", []float32{2, 1}, 1, 2)},
		"is INT64":                {left, int64s("right", []int64{2, 1}, 2, 1)},
		"one batch size":          {left, fp32("right", []float32{2}, 1, 1)},
		"batch size, from 1 to 2": {fp32("left", three, 3, 1), fp32("right", three, 3, 1)},
	} {
		_, err := infer(t, s, "m", inputs...)
		assert.ErrorIs(t, err, oip.ErrInvalid)
		assert.ErrorContains(t, err, cause)
	}
}

func TestConfiguredOptionalInputsDictionariesAndStrings(t *testing.T) {
	t.Run("optional", func(t *testing.T) {
		s := start(t, configured(t, "scalars", `
			input [{name: "x" data_type: TYPE_FP32 dims: -1}, {name: "shift" data_type: TYPE_INT32 dims: 1 optional: true}]
			output {name: "y" data_type: TYPE_FP32 dims: -1}`))
		x := fp32("x", []float32{1, 2})
		assert.Equal(t, []oip.Tensor{fp32("y", []float32{1, 2})}, mustInfer(t, s, "m", x))
		assert.Equal(t, []oip.Tensor{fp32("y", []float32{4, 5})}, mustInfer(t, s, "m", x, oiptest.Tensor("shift", "INT32", []int32{3})))
	})
	t.Run("dictionaries", func(t *testing.T) {
		s := start(t, configured(t, "dicts", `
			input [{name: "b" data_type: TYPE_FP32 dims: 1}, {name: "a" data_type: TYPE_FP32 dims: 1}]
			output {name: "difference" data_type: TYPE_FP32 dims: 1}`))
		assert.Equal(t, []oip.Tensor{fp32("difference", []float32{3})}, mustInfer(t, s, "m", fp32("a", []float32{5}), fp32("b", []float32{2})))
	})
	t.Run("wrong datatype", func(t *testing.T) {
		s := start(t, configured(t, "echo", `output {name: "y" data_type: TYPE_INT8 dims: 1}`))
		_, err := infer(t, s, "m", fp32("x", []float32{5}))
		assert.ErrorContains(t, err, `output "y" is FP32, but config.pbtxt declares INT8`)
	})
}

func TestMetadataComesFromTheSchema(t *testing.T) {
	s := start(t, oiptest.Flat(t, "scalars"))
	metadata, err := s.ModelMetadata(t.Context(), "scalars", "")
	require.NoError(t, err)
	assert.Equal(t, []string{"1"}, metadata.Versions)
	var tensors []string
	for _, tensor := range append(metadata.Inputs, metadata.Outputs...) {
		tensors = append(tensors, tensor.Name+":"+tensor.Datatype)
	}
	assert.Equal(t, []string{"x:", "bias:", "shift:INT64", "scale:FP64", "negate:BOOL", "tag:BYTES", "OUTPUT__0:", "OUTPUT__1:BYTES"}, tensors)
}

func TestMetadataGivesTheDatatypeThatAModelWasTracedWith(t *testing.T) {
	s := start(t, oiptest.Flat(t, "mixed"))
	for _, name := range []string{"mlp", "bert"} {
		require.NoError(t, os.Symlink(fixture.Get(t, name).Path, s.Dir+"/"+name+".pt"))
	}
	for name, want := range map[string]string{"mlp": "FP32", "bert": "INT64", "mixed": ""} {
		metadata, err := s.ModelMetadata(t.Context(), name, "")
		require.NoError(t, err)
		assert.Equal(t, want, metadata.Inputs[0].Datatype, name)
	}
}
