package rpc_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rest"
	"github.com/torchmem/torchmem/torchbind"
)

// BenchmarkProtocols calls a model that does next to nothing. Times and allocations include the client's.
func BenchmarkProtocols(b *testing.B) {
	s := start(b, oip.Options{})
	require.NoError(b, s.Load(b.Context(), "first"))
	web := httptest.NewServer(rest.NewHandler(s.Service))
	defer web.Close()
	post := func(head string, tail []byte) func() error {
		body := append([]byte(head), tail...)
		return func() error {
			request, _ := http.NewRequest(http.MethodPost, web.URL+"/v2/models/first/infer", bytes.NewReader(body))
			request.Header.Set("Inference-Header-Content-Length", strconv.Itoa(len(head)))
			response, err := web.Client().Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s", text)
			}
			return nil
		}
	}
	for _, count := range []int{16, 3 * 224 * 224} {
		values, widened := make([]float32, count), make([]float64, count)
		for i := range values {
			values[i] = float32(rand.NormFloat64())
			widened[i] = float64(values[i])
		}
		x := torchbind.FromSlice(values)
		numbers, err := json.Marshal(widened) // as Python prints them
		require.NoError(b, err)
		head := fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":[%d],`, count)
		message := raw("first", x.Bytes())
		message.Inputs[0].Datatype, message.Inputs[0].Shape[0] = "FP32", int64(count)
		request := oip.Request{Model: "first", Inputs: []oip.Tensor{{Name: "x", Datatype: "FP32", Shape: []int64{int64(count)}, Data: x.Bytes()}}}
		for _, way := range []struct {
			name string
			call func() error
		}{
			{"direct", func() error { return errorOf(s.Engine.Infer(b.Context(), "first", x)) }},
			{"service", func() error { return errorOf(s.Infer(b.Context(), request)) }},
			{"grpc", func() error { return errorOf(call[pb.ModelInferResponse](s, "ModelInfer", message)) }},
			{"binary", post(fmt.Sprintf(`%s"parameters":{"binary_data_size":%d}}]}`, head, 4*count), x.Bytes())},
			{"json", post(fmt.Sprintf(`%s"data":%s}]}`, head, numbers), nil)},
		} {
			b.Run(fmt.Sprintf("%d_bytes/%s", 4*count, way.name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					require.NoError(b, way.call())
				}
			})
		}
	}
}

func errorOf(_ any, err error) error { return err }
