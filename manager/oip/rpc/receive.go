package rpc

import (
	"compress/zlib"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // registers it
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
)

// A wire is the stream that gRPC puts in a handler's context.
//
// RecvMsg buffers a whole message before anyone can learn its size, with no deadline, and then copies it twice. So a
// few hundred stalled uploads could take all memory. These methods let a request be refused by its header, and read
// with one copy. They are not part of gRPC's promised API: if a release drops them, requests go through RecvMsg, and the
// tests of limits fail.
type wire interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// receive reads the next message within the limits. If the stream may be idle, its time starts when it begins to arrive.
func (s server) receive(ctx context.Context, into proto.Message, lease *oip.Lease, recvMsg func(any) error, mayIdle bool) error {
	w, ok := grpc.ServerTransportStreamFromContext(ctx).(wire)
	if !ok {
		if err := recvMsg(into); err != nil {
			return err
		}
		return lease.Grow(proto.Size(into))
	}
	limits := s.service.Limits()
	slow := func() error { return fmt.Errorf("%w: the limit is %v", oip.ErrSlow, limits.TransferTimeout) }
	timer := time.AfterFunc(limits.TransferTimeout, func() { _ = w.WriteStatus(statusOf(slow())) }) // which ends the read
	defer timer.Stop()
	if mayIdle {
		timer.Stop()
	}
	var header [5]byte // whether it is compressed, and its size
	if err := w.ReadMessageHeader(header[:]); mayIdle && errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return readError(err)
	}
	if mayIdle {
		timer.Reset(limits.TransferTimeout)
	}
	data, err := read(&payload{w, int(binary.BigEndian.Uint32(header[1:]))}, header[0] != 0, lease, limits)
	if !timer.Stop() {
		return slow()
	} else if err != nil {
		return readError(err)
	}
	return unmarshal(data, into, lease)
}

func readError(err error) error {
	if _, fromGRPC := status.FromError(err); fromGRPC || errors.Is(err, oip.ErrBusy) || errors.Is(err, oip.ErrRequestTooLarge) {
		return err
	}
	return invalid("reading the message: %v", err)
}

func read(p *payload, compressed bool, lease *oip.Lease, limits oip.Limits) ([]byte, error) {
	if !compressed || p.left > limits.MaxRequestBytes {
		return lease.Read(p, p.left)
	}
	compressor := encoding.GetCompressor(p.wire.RecvCompress())
	if compressor == nil {
		return nil, errors.New("it is compressed, but grpc-encoding does not say how")
	}
	source, err := compressor.Decompress(p)
	if err != nil {
		return nil, err
	}
	data, err := lease.Read(source, -1)
	if err == nil && p.left > 0 {
		err = errors.New("more bytes follow the compressed ones")
	}
	return data, err
}

// A payload reads one message's bytes. It asks for no more than a window at a time, so gRPC holds no more than that.
type payload struct {
	wire wire
	left int
}

func (p *payload) Read(into []byte) (int, error) {
	if p.left == 0 {
		return 0, io.EOF
	}
	frames, err := p.wire.Read(min(len(into), p.left, streamWindow))
	if errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	defer frames.Free()
	n := frames.CopyTo(into)
	p.left -= n
	return n, nil
}

// deflate is the zlib format, which gRPC's other implementations offer beside gzip.
type deflate struct{}

func (deflate) Name() string                                 { return "deflate" }
func (deflate) Decompress(r io.Reader) (io.Reader, error)    { return zlib.NewReader(r) }
func (deflate) Compress(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }

func init() {
	if encoding.GetCompressor(deflate{}.Name()) == nil {
		encoding.RegisterCompressor(deflate{})
	}
}
