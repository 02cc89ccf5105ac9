package rpc

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// leaseKey finds the request's lease in the context of a method.
type leaseKey struct{}

func (s server) infer(ctx context.Context, r *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	request, err := decode(r)
	if err != nil {
		return nil, err
	}
	result, err := s.service.Infer(ctx, request)
	if err != nil {
		return nil, err
	}
	response := &pb.ModelInferResponse{ModelName: r.ModelName, ModelVersion: result.Version, Id: r.Id}
	for _, t := range result.Outputs {
		response.Outputs = append(response.Outputs, &pb.InferTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape})
		response.RawOutputContents = append(response.RawOutputContents, t.Data)
	}
	return response, ctx.Value(leaseKey{}).(*oip.Lease).Keep(result, proto.Size(response))
}

// stream answers requests one at a time, so a model with state sees them in order. A call that fails gets a message
// with the error; only a request that cannot be read ends the stream.
func (s server) stream(_ any, stream grpc.ServerStream) error {
	for {
		if err := s.answerNext(stream); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return statusOf(err).Err()
		}
	}
}

func (s server) answerNext(stream grpc.ServerStream) error {
	request, lease, succeeded := &pb.ModelInferRequest{}, s.service.Lease(), false
	defer func() { lease.Release(succeeded) }()
	if err := s.receive(stream.Context(), request, lease, stream.RecvMsg, true); err != nil {
		return err
	}
	response, err := s.infer(context.WithValue(stream.Context(), leaseKey{}, lease), request)
	if succeeded = err == nil; !succeeded {
		response = &pb.ModelInferResponse{ModelName: request.ModelName, Id: request.Id}
	}
	response.Parameters = map[string]*pb.InferParameter{
		"triton_final_response": {ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: true}},
	}
	message := &pb.ModelStreamInferResponse{InferResponse: response, ErrorMessage: statusOf(err).Message()}
	if sent, err := s.send(stream.Context(), message); sent || err != nil {
		return err
	}
	lease.Release(succeeded) // since SendMsg waits, with no deadline, for the client to read earlier responses
	return stream.SendMsg(message)
}

func decode(r *pb.ModelInferRequest) (request oip.Request, err error) {
	request = oip.Request{Model: r.ModelName, Version: r.ModelVersion, Inputs: make([]oip.Tensor, len(r.Inputs))}
	raw := len(r.RawInputContents) > 0
	if raw && len(r.RawInputContents) != len(r.Inputs) {
		return request, invalid("there are %d inputs and %d raw_input_contents", len(r.Inputs), len(r.RawInputContents))
	}
	for i, in := range r.Inputs {
		t := oip.Tensor{Name: in.Name, Datatype: in.Datatype, Shape: in.Shape}
		switch err = checkParameters(in.Parameters); {
		case err != nil:
		case !raw:
			t.Data, err = typedData(t, in.Contents)
		case count(in.Contents) > 0:
			err = invalid("input %q has contents, and the request has raw_input_contents; use one or the other", t.Name)
		default:
			t.Data = r.RawInputContents[i]
		}
		if request.Inputs[i] = t; err != nil {
			return request, err
		}
	}
	request.Classes = map[string]int{}
	for _, out := range r.Outputs {
		if err := checkParameters(out.Parameters); err != nil {
			return request, err
		}
		request.Outputs = append(request.Outputs, out.Name)
		if count, ok := out.Parameters[oip.Classification]; ok {
			request.Classes[out.Name] = int(count.GetInt64Param())
		}
	}
	return request, nil
}

func checkParameters(parameters map[string]*pb.InferParameter) error {
	for name := range parameters {
		if err := oip.CheckParameter(name); err != nil {
			return err
		}
	}
	return nil
}

func count(c *pb.InferTensorContents) int {
	return len(c.GetBoolContents()) + len(c.GetIntContents()) + len(c.GetInt64Contents()) + len(c.GetUintContents()) +
		len(c.GetUint64Contents()) + len(c.GetFp32Contents()) + len(c.GetFp64Contents()) + len(c.GetBytesContents())
}

// typedData gives typed contents in raw form.
func typedData(t oip.Tensor, c *pb.InferTensorContents) (data []byte, err error) {
	want, err := t.Len()
	if err != nil {
		return nil, err
	}
	got, fits := 0, true
	switch t.Datatype {
	case "BOOL":
		data, got = share(c.GetBoolContents())
	case "INT8":
		data, got, fits = narrow[int8](c.GetIntContents())
	case "INT16":
		data, got, fits = narrow[int16](c.GetIntContents())
	case "INT32":
		data, got = share(c.GetIntContents())
	case "INT64":
		data, got = share(c.GetInt64Contents())
	case "UINT8":
		data, got, fits = narrow[uint8](c.GetUintContents())
	case "UINT16":
		data, got, fits = narrow[uint16](c.GetUintContents())
	case "UINT32":
		data, got = share(c.GetUintContents())
	case "UINT64":
		data, got = share(c.GetUint64Contents())
	case "FP32":
		data, got = share(c.GetFp32Contents())
	case "FP64":
		data, got = share(c.GetFp64Contents())
	case oip.Bytes:
		for _, element := range c.GetBytesContents() {
			data, got = oip.AppendString(data, element), got+1
		}
	default:
		return nil, invalid("input %q is %s, which only raw_input_contents can carry", t.Name, t.Datatype)
	}
	switch {
	case !fits:
		return nil, invalid("input %q has an element that %s cannot hold", t.Name, t.Datatype)
	case got != want || count(c) != want:
		return nil, invalid("input %q has shape %v, but %d elements in its contents, %d of them in the field for %s",
			t.Name, t.Shape, count(c), got, t.Datatype)
	}
	return data, nil
}

func share[T torchbind.Element](values []T) (data []byte, count int) {
	return torchbind.FromSlice(values).Bytes(), len(values)
}

func narrow[To int8 | int16 | uint8 | uint16, From int32 | uint32](values []From) (data []byte, count int, fits bool) {
	narrowed := make([]To, len(values))
	for i, value := range values {
		if narrowed[i] = To(value); From(narrowed[i]) != value {
			return nil, 0, false
		}
	}
	data, count = share(narrowed)
	return data, count, true
}
