package rest

import (
	"bytes"
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

func leases(f *testing.F) func(*testing.T) *oip.Lease {
	service, err := oip.New(nil, f.TempDir(), oip.Options{PollInterval: -1})
	require.NoError(f, err)
	return func(t *testing.T) *oip.Lease {
		lease := service.Lease()
		t.Cleanup(func() { lease.Release(true) })
		return lease
	}
}

// What decodes must print as JSON that decodes to the same.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"inputs":[{"name":"a","datatype":"FP16","shape":[2,1],"data":[[1e3],[-Infinity]]}]}`), []byte{})
	f.Add([]byte(`{"id":"\"","inputs":[{"data" : ["]\\", "\u00e9"],"datatype":"BYTES","shape":[2]}]}`), []byte{})
	f.Add([]byte(`{"inputs":[{"datatype":"UINT8","shape":[1],"parameters":{"binary_data_size":1}}]}`), []byte{7})
	lease := leases(f)
	f.Fuzz(func(t *testing.T, text, binary []byte) {
		e, request, err := decode(text, binary, lease(t))
		if err != nil {
			status, _ := oip.Status(err)
			require.Contains(t, []int{400, 413}, status, err)
			return
		}
		for i, in := range request.Inputs {
			if e.Inputs[i].Data == nil {
				continue
			}
			printed, err := appendData(nil, in)
			require.NoError(t, err)
			require.True(t, json.Valid(printed))
			again, err := parseData(in, printed, lease(t))
			require.NoError(t, err)
			require.Equal(t, in.Data, again)
		}
	})
}

// An array that encoding/json takes must give the same numbers here.
func FuzzNumbersAgreeWithEncodingJSON(f *testing.F) {
	f.Add([]byte("[0, -1.5e-3,\n16777217, 0.1, -0.0, 3.4028235e38, 1.00000005960464477539062501]"))
	lease := leases(f)
	f.Fuzz(func(t *testing.T, array []byte) {
		var want []float32
		if json.Unmarshal(array, &want) != nil || bytes.Contains(array, []byte("null")) {
			return
		}
		text := `{"inputs":[{"datatype":"FP32","shape":[` + strconv.Itoa(len(want)) + `],"data":` + string(array) + `}]}`
		_, request, err := decode([]byte(text), nil, lease(t))
		require.NoError(t, err)
		require.Equal(t, string(torchbind.FromSlice(want).Bytes()), string(request.Inputs[0].Data))
	})
}
