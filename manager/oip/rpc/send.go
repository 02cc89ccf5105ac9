package rpc

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// piece is how much of a response gRPC is given at a time. It takes the next when less than 64 KiB is left unsent.
const piece = 128 << 10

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
	pool := mem.DefaultBufferPool()
	buffer := pool.Get(size)
	defer pool.Put(buffer)
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], message)
	if err != nil {
		return false, statusOf(err).Err()
	}
	limit := s.service.Limits().TransferTimeout
	defer time.AfterFunc(limit, func() { // which ends the write
		_ = w.WriteStatus(statusOf(fmt.Errorf("the response was not taken within %v: %w", limit, context.DeadlineExceeded)))
	}).Stop()
	header := binary.BigEndian.AppendUint32([]byte{0}, uint32(size))
	for part := range slices.Chunk(data, piece) {
		copied := mem.BufferSlice{mem.Copy(part, pool)} // so that a piece which is never sent holds no more than itself
		failure := write.Call([]reflect.Value{reflect.ValueOf(header), reflect.ValueOf(copied), reflect.Zero(write.Type().In(2))})[0]
		if copied.Free(); !failure.IsNil() {
			return false, failure.Interface().(error)
		}
		header = nil
	}
	return true, nil
}
