package rpc

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

func FuzzUnmarshalAgreesWithProtobuf(f *testing.F) {
	seed, err := proto.Marshal(&pb.ModelInferRequest{
		ModelName: "m", RawInputContents: [][]byte{{1, 2}, {}},
		Inputs: []*pb.InferTensor{{Datatype: "INT8", Shape: []int64{2}, Contents: &pb.InferTensorContents{IntContents: []int32{-1, 5}}}},
	})
	require.NoError(f, err)
	f.Add(seed)
	f.Add(append(seed, seed...))
	service, err := oip.New(nil, f.TempDir(), oip.Options{PollInterval: -1})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) > oip.MaxEnvelopeBytes {
			return
		}
		lease := service.Lease()
		defer lease.Release(true)
		var got, want pb.ModelInferRequest
		err := unmarshal(data, &got, lease)
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &want) != nil {
			require.ErrorIs(t, err, oip.ErrInvalid)
			return
		}
		require.NoError(t, err)
		require.True(t, proto.Equal(&want, &got))
		_, _ = decode(&got)
	})
}
