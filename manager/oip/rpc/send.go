package rpc

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"reflect"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip/pb"
)

// piece is how much of a response gRPC is given at a time. It takes the next when less than 64 KiB is left unsent.
const piece = 128 << 10

var pieces = mem.NewTieredBufferPool(piece)

// send writes a large response itself, uncompressed. It leaves a small one to gRPC.
//
// SendMsg queues a whole message and returns. gRPC then holds it until the client reads it, with no deadline, and tells
// nobody when it has gone. Written in pieces, a response keeps its lease while it is held, and is dropped if the client
// is too slow. The stream's Write is one more method of a [wire], but has a parameter whose type cannot be named here.
func (s server) send(ctx context.Context, response any) (sent bool, err error) {
	message, isMessage := response.(proto.Message)
	w, isWire := grpc.ServerTransportStreamFromContext(ctx).(wire)
	if !isMessage || !isWire {
		return false, nil
	}
	size := proto.Size(message)
	if size <= piece || size > math.MaxInt32 { // gRPC refuses the latter
		return false, nil
	}
	write := reflect.ValueOf(w).MethodByName("Write")
	if !write.IsValid() || write.Type().NumIn() != 3 {
		return false, nil
	}
	parts, err := marshal(message)
	if err != nil {
		return false, statusOf(err).Err()
	}
	limit := s.service.Limits().TransferTimeout
	defer time.AfterFunc(limit, func() { // which ends the write
		_ = w.WriteStatus(statusOf(fmt.Errorf("the response was not taken within %v: %w", limit, context.DeadlineExceeded)))
	}).Stop()
	header := binary.BigEndian.AppendUint32([]byte{0}, uint32(size))
	for left := size; left > 0; left -= piece {
		buffer := pieces.Get(min(left, piece)) // a copy, so that a piece which is never sent holds no more than itself
		_, _ = parts.Read(*buffer)
		copied := mem.BufferSlice{mem.NewBuffer(buffer, pieces)}
		failure := write.Call([]reflect.Value{reflect.ValueOf(header), reflect.ValueOf(copied), reflect.Zero(write.Type().In(2))})[0]
		if copied.Free(); !failure.IsNil() {
			return false, failure.Interface().(error)
		}
		header = nil
	}
	return true, nil
}

// marshal gives a message's bytes in parts, of which the tensors share its memory.
func marshal(message proto.Message) (net.Buffers, error) {
	var number protowire.Number // of the field that is left out of head
	var tail net.Buffers
	head := message.ProtoReflect().New()
	prefix := func(size int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(size))
	}
	switch m := message.(type) {
	case *pb.ModelInferResponse:
		number = rawOutputField
		for _, raw := range m.RawOutputContents {
			tail = append(tail, prefix(len(raw)), raw)
		}
	case *pb.ModelStreamInferResponse:
		number = responseField
		inner, err := marshal(m.InferResponse)
		if err != nil {
			return nil, err
		}
		tail = append(net.Buffers{prefix(proto.Size(m.InferResponse))}, inner...)
	}
	for field, value := range message.ProtoReflect().Range {
		if field.Number() != number {
			head.Set(field, value)
		}
	}
	head.SetUnknown(message.ProtoReflect().GetUnknown())
	data, err := proto.Marshal(head.Interface())
	return append(net.Buffers{data}, tail...), err
}
