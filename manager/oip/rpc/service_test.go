package rpc_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rpc"
	"github.com/torchmem/torchmem/torchbind"
)

type server struct {
	*oiptest.Server
	t    testing.TB
	conn *grpc.ClientConn
}

func start(t testing.TB, options oip.Options, extra ...grpc.ServerOption) server {
	s := server{Server: oiptest.Start(t, oiptest.Flat(t, "echo", "words", "first"), options), t: t}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	g := grpc.NewServer(append(rpc.ServerOptions(s.Service), extra...)...)
	rpc.Register(g, s.Service)
	go func() { _ = g.Serve(listener) }()
	t.Cleanup(g.Stop)
	s.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { s.conn.Close() })
	return s
}

func call[Response any](s server, method string, request any, options ...grpc.CallOption) (*Response, error) {
	response := new(Response)
	return response, s.conn.Invoke(s.t.Context(), rpc.Method(method), request, response, options...)
}

func must[Response any](s server, method string, request any, options ...grpc.CallOption) *Response {
	s.t.Helper()
	response, err := call[Response](s, method, request, options...)
	require.NoError(s.t, err)
	return response
}

func (s server) refuses(method string, request any, code codes.Code, cause string, options ...grpc.CallOption) {
	s.t.Helper()
	_, err := call[pb.RepositoryModelLoadResponse](s, method, request, options...)
	assert.ErrorContains(s.t, err, cause)
	assert.Equal(s.t, code, status.Code(err), cause)
}

func raw(model string, data []byte) *pb.ModelInferRequest {
	return &pb.ModelInferRequest{
		ModelName: model, Id: strconv.Itoa(len(data)), RawInputContents: [][]byte{data},
		Inputs: []*pb.InferTensor{{Name: "x", Datatype: "UINT8", Shape: []int64{int64(len(data))}}},
	}
}

func typed(model, datatype string, count int64, contents *pb.InferTensorContents) *pb.ModelInferRequest {
	return &pb.ModelInferRequest{
		ModelName: model, Inputs: []*pb.InferTensor{{Name: "INPUT__0", Datatype: datatype, Shape: []int64{count}, Contents: contents}},
	}
}

func TestHealthMetadataAndRepository(t *testing.T) {
	s := start(t, oip.Options{})
	ready := func() bool {
		return must[pb.ModelReadyResponse](s, "ModelReady", &pb.ModelReadyRequest{Name: "words"}).Ready
	}
	assert.True(t, must[pb.ServerLiveResponse](s, "ServerLive", &pb.ServerLiveRequest{}).Live)
	assert.True(t, must[pb.ServerReadyResponse](s, "ServerReady", &pb.ServerReadyRequest{}).Ready)
	assert.Equal(t, "torchmem", must[pb.ServerMetadataResponse](s, "ServerMetadata", &pb.ServerMetadataRequest{}).Name)
	assert.Equal(t, "BYTES", must[pb.ModelMetadataResponse](s, "ModelMetadata", &pb.ModelMetadataRequest{Name: "words"}).Inputs[0].Datatype)
	config := must[pb.ModelConfigResponse](s, "ModelConfig", &pb.ModelConfigRequest{Name: "words"}).Config
	assert.Equal(t, pb.DataType_TYPE_STRING, config.Input[0].DataType)

	must[pb.RepositoryModelUnloadResponse](s, "RepositoryModelUnload", &pb.RepositoryModelUnloadRequest{ModelName: "words"})
	assert.False(t, ready())
	assert.Len(t, must[pb.RepositoryIndexResponse](s, "RepositoryIndex", &pb.RepositoryIndexRequest{Ready: true}).Models, 2)
	s.refuses("ModelInfer", raw("words", nil), codes.FailedPrecondition, "unloaded")
	s.refuses("RepositoryModelLoad", &pb.RepositoryModelLoadRequest{ModelName: "words", Parameters: map[string]*pb.RepositoryParameter{"config": {}}},
		codes.Unimplemented, "nothing can be uploaded")
	must[pb.RepositoryModelLoadResponse](s, "RepositoryModelLoad", &pb.RepositoryModelLoadRequest{ModelName: "words"})
	assert.True(t, ready())

	require.NoError(t, s.Engine.Close())
	assert.False(t, must[pb.ServerReadyResponse](s, "ServerReady", &pb.ServerReadyRequest{}).Ready)
}

func TestTypedContents(t *testing.T) {
	s := start(t, oip.Options{})
	for datatype, c := range map[string]struct {
		contents *pb.InferTensorContents
		want     string
	}{
		"BOOL":   {&pb.InferTensorContents{BoolContents: []bool{true}}, "\x01"},
		"INT8":   {&pb.InferTensorContents{IntContents: []int32{-2}}, "\xfe"},
		"INT16":  {&pb.InferTensorContents{IntContents: []int32{-2}}, "\xfe\xff"},
		"INT32":  {&pb.InferTensorContents{IntContents: []int32{-2}}, "\xfe\xff\xff\xff"},
		"INT64":  {&pb.InferTensorContents{Int64Contents: []int64{1 << 56}}, "\x00\x00\x00\x00\x00\x00\x00\x01"},
		"UINT8":  {&pb.InferTensorContents{UintContents: []uint32{255}}, "\xff"},
		"UINT16": {&pb.InferTensorContents{UintContents: []uint32{258}}, "\x02\x01"},
		"UINT32": {&pb.InferTensorContents{UintContents: []uint32{1 << 31}}, "\x00\x00\x00\x80"},
		"UINT64": {&pb.InferTensorContents{Uint64Contents: []uint64{1 << 63}}, "\x00\x00\x00\x00\x00\x00\x00\x80"},
		"FP32":   {&pb.InferTensorContents{Fp32Contents: []float32{1}}, "\x00\x00\x80\x3f"},
		"FP64":   {&pb.InferTensorContents{Fp64Contents: []float64{1}}, "\x00\x00\x00\x00\x00\x00\xf0\x3f"},
	} {
		response := must[pb.ModelInferResponse](s, "ModelInfer", typed("echo", datatype, 1, c.contents))
		assert.Equal(t, datatype, response.Outputs[0].Datatype)
		assert.Equal(t, c.want, string(response.RawOutputContents[0]), datatype)
	}
	response := must[pb.ModelInferResponse](s, "ModelInfer", typed("words", "BYTES", 1, &pb.InferTensorContents{BytesContents: [][]byte{{'a'}}}))
	assert.Equal(t, "\x02\x00\x00\x00a!", string(response.RawOutputContents[0]))
}

// Buffers are reused, so each request has bytes of its own to find again.
func TestConcurrentRequestsKeepTheirBytes(t *testing.T) {
	s := start(t, oip.Options{})
	var clients sync.WaitGroup
	for client, compressor := range []string{"", "", "", "gzip", "deflate"} {
		clients.Go(func() {
			for i, size := range []int{0, 5000, 600_000, 600_001, 600_002, 2_500_000} {
				data := bytes.Repeat([]byte{byte(client), byte(i), 7}, size)[:size]
				response, err := call[pb.ModelInferResponse](s, "ModelInfer", raw("echo", data), grpc.UseCompressor(compressor))
				if assert.NoError(t, err) {
					assert.True(t, bytes.Equal(data, response.RawOutputContents[0]))
					assert.Equal(t, strconv.Itoa(size), response.Id)
				}
			}
		})
	}
	clients.Wait()
}

func TestAStreamOutlivesAFailedCallAndIdleness(t *testing.T) {
	const timeout = 300 * time.Millisecond
	s := start(t, oip.Options{TransferTimeout: timeout})
	stream, err := s.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, rpc.Method("ModelStreamInfer"))
	require.NoError(t, err)
	require.NoError(t, stream.SendMsg(raw("nope", []byte{1})))
	time.Sleep(2 * timeout)
	require.NoError(t, stream.SendMsg(raw("echo", []byte{1, 2})))
	require.NoError(t, stream.CloseSend())
	var first, second pb.ModelStreamInferResponse
	require.NoError(t, stream.RecvMsg(&first))
	require.NoError(t, stream.RecvMsg(&second))
	assert.Contains(t, first.ErrorMessage, "no such model")
	assert.Equal(t, "1", first.InferResponse.Id)
	assert.Empty(t, second.ErrorMessage)
	assert.Equal(t, [][]byte{{1, 2}}, second.InferResponse.RawOutputContents)
	assert.ErrorIs(t, stream.RecvMsg(&first), io.EOF)
}

func TestRefusals(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{Memory: oip.Memory{Lost: []string{"words"}}, MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit})
	both, extra, crowded := raw("echo", []byte{1}), raw("echo", []byte{1}), raw("echo", nil)
	both.Inputs[0].Contents = &pb.InferTensorContents{UintContents: []uint32{1}}
	extra.RawInputContents = append(extra.RawInputContents, nil)
	crowded.RawInputContents = make([][]byte, 200_000)
	for cause, request := range map[string]*pb.ModelInferRequest{
		"one or the other":        both,
		"1 inputs and 2":          extra,
		"INT8 cannot hold":        typed("echo", "INT8", 1, &pb.InferTensorContents{IntContents: []int32{128}}),
		"0 of them in the field":  typed("echo", "FP32", 1, &pb.InferTensorContents{Fp64Contents: []float64{1}}),
		"only raw_input_contents": typed("echo", "FP16", 1, nil),
	} {
		s.refuses("ModelInfer", request, codes.InvalidArgument, cause)
	}
	s.refuses("ModelInfer", raw("nope", nil), codes.NotFound, "nope")
	s.refuses("ModelInfer", raw("words", nil), codes.Aborted, "state was lost")
	s.refuses("ModelInfer", raw("echo", make([]byte, limit)), codes.ResourceExhausted, "the limit is 1048576")
	s.refuses("ModelInfer", raw("echo", make([]byte, 8*limit)), codes.ResourceExhausted, "limit", grpc.UseCompressor("gzip"))
	s.refuses("ModelInfer", crowded, codes.ResourceExhausted, "apart from tensors")
	s.refuses("ModelInfer", typed("echo", "INT64", 500_000, &pb.InferTensorContents{Int64Contents: make([]int64, 500_000)}),
		codes.ResourceExhausted, "decoding it takes")
	for cause, code := range map[error]codes.Code{
		manager.ErrQueueFull: codes.ResourceExhausted, torchbind.ErrDeviceLost: codes.Unavailable, manager.ErrClosed: codes.Unavailable,
		context.Canceled: codes.Canceled, context.DeadlineExceeded: codes.DeadlineExceeded, io.ErrShortWrite: codes.Internal,
	} {
		s.Engine.BeforeInfer = func() error { return cause }
		s.refuses("ModelInfer", raw("echo", nil), code, cause.Error())
	}
	require.Eventually(t, func() bool { return !s.Full(3 * limit) }, time.Minute, time.Millisecond)
}

func TestInterceptorsRun(t *testing.T) {
	s := start(t, oip.Options{}, grpc.UnaryInterceptor(func(ctx context.Context, r any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if info.FullMethod == "/inference.GRPCInferenceService/ModelInfer" && r.(*pb.ModelInferRequest).ModelName == "words" {
			return nil, status.Error(codes.PermissionDenied, "not yours")
		}
		return next(ctx, r)
	}))
	s.refuses("ModelInfer", raw("words", nil), codes.PermissionDenied, "not yours")
	must[pb.ModelInferResponse](s, "ModelInfer", raw("echo", nil))
}

// stall announces a message and sends none of it, until the test ends. The status's message goes to the channel.
func (s server) stall(t *testing.T, size uint32, messages chan<- string) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	rest, unsent := io.Pipe()
	t.Cleanup(func() { unsent.CloseWithError(io.ErrClosedPipe) })
	body := io.MultiReader(bytes.NewReader(binary.BigEndian.AppendUint32([]byte{0}, size)), rest)
	request, err := http.NewRequest(http.MethodPost, "http://"+s.conn.Target()+rpc.Method("ModelInfer"), body)
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/grpc")
	go func() {
		if response, err := transport.RoundTrip(request); err == nil {
			messages <- response.Header.Get("Grpc-Message")
			response.Body.Close()
		}
	}()
}

func TestStalledUploadsLeaveRoomForSmallRequests(t *testing.T) {
	const limit = 1 << 20
	s := start(t, oip.Options{MaxRequestBytes: limit, MaxInFlightBytes: 4 * limit, TransferTimeout: time.Hour})
	t.Run("stalled", func(t *testing.T) {
		messages := make(chan string, 4)
		for range cap(messages) { // three fit
			s.stall(t, limit, messages)
		}
		assert.Contains(t, <-messages, "in flight")
		must[pb.ModelInferResponse](s, "ModelInfer", raw("echo", []byte{1}))
	})
	require.Eventually(t, func() bool { return !s.Full(3 * limit) }, time.Minute, time.Millisecond)
}

func TestAStalledUploadMeetsItsDeadline(t *testing.T) {
	s := start(t, oip.Options{TransferTimeout: 300 * time.Millisecond})
	messages := make(chan string, 1)
	s.stall(t, 100, messages)
	assert.Contains(t, <-messages, "too slowly")
}

func TestTritonsNamesAreLeftFree(t *testing.T) {
	assert.Zero(t, protoregistry.GlobalFiles.NumFilesByPackage("inference"))
	for file := range protoregistry.GlobalFiles.RangeFiles {
		assert.NotContains(t, []string{"grpc_service.proto", "model_config.proto"}, file.Path())
	}
}
