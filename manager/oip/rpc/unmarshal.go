package rpc

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

// Field numbers in inference.proto.
const (
	inputsField   = 5 // of ModelInferRequest
	rawField      = 7
	contentsField = 5 // of InferTensor
	fp32Field     = 6 // of InferTensorContents
	fp64Field     = 7
	bytesField    = 8

	rawOutputField = 6 // of ModelInferResponse
	responseField  = 2 // of ModelStreamInferResponse
)

// unmarshal takes room for a message before it parses it, since one byte on the wire can become dozens. An inference
// request's raw contents share the memory of data.
func unmarshal(data []byte, into proto.Message, lease *oip.Lease) error {
	request, isInfer := into.(*pb.ModelInferRequest)
	if !isInfer {
		if err := lease.Envelope(len(data)); err != nil {
			if _, isLoad := into.(*pb.RepositoryModelLoadRequest); isLoad && len(data) > oip.MaxEnvelopeBytes {
				err = fmt.Errorf("%w; nothing can be uploaded, so put the model in the server's folder", err)
			}
			return err
		}
		return malformed(proto.Unmarshal(data, into))
	}
	envelope, decoded := measure(data)
	if err := lease.Envelope(envelope); err != nil {
		return err
	}
	if err := lease.Grow(decoded); err != nil {
		return err
	}
	merge, start, end := proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}, 0, 0
	for f := range fields(data) {
		if f.number == rawField && f.kind == protowire.BytesType {
			if err := merge.Unmarshal(data[start:end], request); err != nil {
				return malformed(err)
			}
			request.RawInputContents, start = append(request.RawInputContents, f.value), end+f.size
		}
		end += f.size
	}
	return malformed(merge.Unmarshal(data[start:], request))
}

func malformed(err error) error {
	if err != nil {
		return invalid("%v", err)
	}
	return nil
}

// measure gives the bytes of an inference request that are not tensors' elements, and the memory that its typed
// contents take once parsed and again as tensors.
func measure(data []byte) (envelope, decoded int) {
	envelope = len(data)
	for f := range fields(data) {
		switch f.number {
		case rawField:
			envelope -= len(f.value)
		case inputsField:
			for contents := range fields(f.value) {
				if contents.number == contentsField {
					envelope -= len(contents.value)
					decoded += 2 * contentsSize(contents.value)
				}
			}
		}
	}
	return envelope, decoded
}

func contentsSize(contents []byte) (size int) {
	const word, slice = 8, 24
	for f := range fields(contents) {
		switch size += slice; f.number {
		case fp32Field, fp64Field, bytesField:
			size += len(f.value)
		default: // packed varints, each of which ends in a byte below 0x80
			for _, b := range f.value {
				size += word * int(^b>>7)
			}
		}
	}
	return size
}

type field struct {
	number protowire.Number
	kind   protowire.Type
	size   int    // with its tag
	value  []byte // if it is of the bytes type
}

// fields gives a message's fields, up to any that is malformed. proto.Unmarshal reports that one.
func fields(message []byte) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for len(message) > 0 {
			var f field
			if f.number, f.kind, f.size = protowire.ConsumeField(message); f.size < 0 {
				return
			}
			if f.kind == protowire.BytesType {
				_, _, tag := protowire.ConsumeTag(message)
				f.value, _ = protowire.ConsumeBytes(message[tag:])
			}
			if message = message[f.size:]; !yield(f) {
				return
			}
		}
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", oip.ErrInvalid, fmt.Sprintf(format, args...))
}
