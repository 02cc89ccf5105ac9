package oip

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

// Whatever a configuration and a request are, an input that is accepted holds just the elements of its shape.
func FuzzConfigurationAndInput(f *testing.F) {
	f.Add(`max_batch_size: 4 input {name: "x" data_type: TYPE_UINT8 dims: [2, -1] reshape {shape: [-1, 2]}}`,
		"Tensor", "UINT8", []byte{1, 2, 1}, []byte{7, 8})
	f.Add(`instance_group {count: 1}`, "List[str]", "BYTES", []byte{1}, []byte{1, 0, 0, 0, 'a'})
	f.Add("", "Optional[List[int]]", "INT16", []byte{1}, []byte{1, 2})
	f.Add("", "List[Tensor]", "BOOL", []byte{2, 0}, []byte{})
	f.Fuzz(func(t *testing.T, text, annotation, datatype string, dims, data []byte) {
		config, err := parseConfig([]byte(text))
		if err != nil {
			return
		}
		ignoredSettings(config.ProtoReflect(), "")
		s, err := newSignature(torchbind.Method{Parameters: []torchbind.Parameter{{Name: "x", Type: annotation}}, Result: annotation}, config, "")
		if err != nil {
			return
		}
		x := Tensor{Name: "x", Datatype: datatype, Data: data}
		for _, size := range dims {
			x.Shape = append(x.Shape, int64(int8(size)))
		}
		c, err := s.accept(Request{Inputs: []Tensor{x}})
		if err != nil {
			return
		}
		require.NoError(t, c.inputs[0].check())
		if args, err := s.arguments(c); err == nil {
			require.Len(t, args, 1)
		}
	})
}
