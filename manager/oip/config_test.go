package oip_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
)

func TestConfigurationsReadAsPeopleSaveThem(t *testing.T) {
	const clean = "backend: \"pytorch\"\nmax_batch_size: 8\ninput [\n{\nname: \"x\"\ndata_type: TYPE_FP32\ndims: [ 3, -1 ]\n}\n]\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	s := start(t, configured(t, "echo", clean))
	want, err := s.ModelConfig(t.Context(), "m", "")
	require.NoError(t, err)
	require.Equal(t, []int64{3, -1}, want.Input[0].Dims)
	for name, text := range map[string]string{
		"crlf":     strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr":       strings.ReplaceAll("# a model\n"+clean, "\n", "\r"),
		"bom":      "\uFEFF" + clean,
		"comments": "# caf\xe9\r\n" + strings.ReplaceAll(clean, "\n", " # ünï\n") + "# end",
		"utf16":    utf16,
	} {
		files{name + "/1/model.pt": oiptest.Model(t, "echo"), name + "/config.pbtxt": []byte(text)}.Write(t, s.Dir)
		got, err := s.ModelConfig(t.Context(), name, "")
		require.NoError(t, err, name)
		want.Name = name
		assert.True(t, proto.Equal(want, got), name)
	}
	assert.Empty(t, s.Log.String())
}

func TestSettingsThatAreNotHonouredAreLoggedOnce(t *testing.T) {
	config := configured(t, "echo", `max_batch_size: 4
		instance_group [{count: 2 kind: KIND_GPU gpus: [0]}]
		parameters: {key: "INFERENCE_MODE" value: {string_value: "true"}}
		output {name: "y" data_type: TYPE_FP32 dims: 1 label_filename: "labels.txt" is_shape_tensor: true}
		dynamic_batching {preserve_ordering: true default_queue_policy {max_queue_size: 9}}
		optimization {cuda {graphs: true}}`)
	s := start(t, config)
	mustInfer(t, s, "m", fp32("x", []float32{1}, 1, 1))
	config.Write(t, s.Dir)
	scan(t, s)
	require.NoError(t, s.Load(t.Context(), "m"))
	assert.Equal(t, 1, strings.Count(s.Log.String(), "\n"))
	assert.Contains(t, s.Log.String(),
		`"dynamic_batching.preserve_ordering, instance_group, optimization, output.is_shape_tensor, parameters.INFERENCE_MODE"`)
}

func TestABadConfigurationShowsItsReason(t *testing.T) {
	s := start(t, oiptest.Flat(t, "echo"))
	for cause, text := range map[string]string{
		"unknown field: max_batchsize":  "max_batchsize: 4",
		`backend is "onnxruntime"`:      `backend: "onnxruntime"`,
		`platform is "ensemble"`:        `platform: "ensemble"`,
		"leaves the version's folder":   `default_model_filename: "../../echo.pt"`,
		"has a other.pt":                `default_model_filename: "other.pt"`,
		"needs a data_type":             `input {name: "x"}`,
		"as many elements":              `input {name: "x" data_type: TYPE_FP32 dims: 4 reshape {shape: 3}}`,
		"preferred_batch_size 8":        "max_batch_size: 4 dynamic_batching {preferred_batch_size: 8}",
		"past the limit":                strings.Repeat(" ", 1<<20+1),
		"no input for b":                `input {name: "a" data_type: TYPE_FP32}`,
		"does not supply":               `input {name: "a" data_type: TYPE_FP32} sequence_batching {control_input {name: "START__1"}}`,
		"cannot be passed as a: Tensor": `input [{name: "a" data_type: TYPE_STRING}, {name: "b" data_type: TYPE_FP32}]`,
	} {
		configured(t, "addsub", text).Write(t, s.Dir)
		assert.ErrorContains(t, s.Load(t.Context(), "m"), cause)
		assert.ErrorIs(t, s.ModelReady("m", ""), oip.ErrUnavailable)
		entry := s.Index(false)[1]
		assert.Equal(t, oip.StateUnavailable, entry.State)
		assert.Contains(t, entry.Reason, cause)
		assert.Len(t, s.Index(true), 1)
	}
	mustInfer(t, s, "echo", fp32("x", []float32{1}))
}

func TestALoadThatMeetsABadConfigurationLeavesTheModelAlone(t *testing.T) {
	s := start(t, configured(t, "echo", ""))
	mustInfer(t, s, "m", fp32("x", []float32{1}))
	files{"m/config.pbtxt": []byte("max_batchsize: 4")}.Write(t, s.Dir)
	require.ErrorContains(t, s.Load(t.Context(), "m"), "still served")
	mustInfer(t, s, "m", fp32("x", []float32{1}))
	assert.EqualValues(t, 1, s.Engine.Registers.Load())
}
