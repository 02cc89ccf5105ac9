package rpc_test

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

// unread sends a request on a connection whose window does not grow, and returns when the response has begun.
func (s server) unread(ctx context.Context, method string, request *pb.ModelInferRequest) grpc.ClientStream {
	conn, err := grpc.NewClient(s.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, rpc.Method(method))
	require.NoError(s.t, err)
	require.NoError(s.t, stream.SendMsg(request))
	_, err = stream.Header()
	require.NoError(s.t, err)
	return stream
}

func TestUnreadResponsesKeepTheirRoom(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit, TransferTimeout: time.Hour})
	data := bytes.Repeat([]byte{1, 2, 3}, 300_000)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.unread(ctx, "ModelInfer", raw("echo", data))
	unary, streamed := s.unread(ctx, "ModelInfer", raw("echo", data)), s.unread(ctx, "ModelStreamInfer", raw("echo", data))
	_, err := call[pb.ModelInferResponse](s, "ModelInfer", raw("echo", data))
	assert.ErrorContains(t, err, "in flight")
	must[pb.ModelInferResponse](s, "ModelInfer", raw("echo", []byte{1}))

	var first pb.ModelInferResponse
	var second pb.ModelStreamInferResponse
	require.NoError(t, unary.RecvMsg(&first))
	require.NoError(t, streamed.RecvMsg(&second))
	assert.True(t, bytes.Equal(data, first.RawOutputContents[0]) && bytes.Equal(data, second.InferResponse.RawOutputContents[0]))
	assert.Equal(t, []string{"900000", "900000", "OUTPUT__0"}, []string{first.Id, second.InferResponse.Id, first.Outputs[0].Name})
	require.NoError(t, streamed.SendMsg(raw("echo", []byte{7})))
	require.NoError(t, streamed.RecvMsg(&second))
	assert.Equal(t, [][]byte{{7}}, second.InferResponse.RawOutputContents)
	cancel()
	require.Eventually(t, func() bool { return !s.Full(3 * limit) }, time.Minute, time.Millisecond)
}

func TestAnUnreadResponseMeetsItsDeadline(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit, TransferTimeout: time.Second})
	stream := s.unread(t.Context(), "ModelInfer", raw("echo", make([]byte, 900_000)))
	require.Eventually(t, func() bool { return !s.Full(3 * limit) }, time.Minute, time.Millisecond)
	assert.Error(t, stream.RecvMsg(&pb.ModelInferResponse{}))
}

func TestALargeResponseKeepsItsOutputsApart(t *testing.T) {
	const count = 20_000
	request := typed("words", "BYTES", count, &pb.InferTensorContents{BytesContents: slices.Repeat([][]byte{[]byte("ab")}, count)})
	got := must[pb.ModelInferResponse](start(t, oip.Options{}), "ModelInfer", request).RawOutputContents
	want := [][]byte{bytes.Repeat([]byte("\x03\x00\x00\x00ab!"), count), bytes.Repeat([]byte{2, 0, 0, 0, 0, 0, 0, 0}, count)}
	assert.True(t, slices.EqualFunc(want, got, bytes.Equal))
}
