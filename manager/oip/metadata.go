package oip

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip/pb"
)

// ModelMetadata gives a model's versions, inputs and outputs. Where config.pbtxt declares none they come from the
// schema of forward, which does not know a tensor's datatype or shape: those are then "" and [-1], but for the
// datatype of a traced model's inputs.
func (s *Service) ModelMetadata(ctx context.Context, name, number string) (*pb.ModelMetadataResponse, error) {
	metadata := &pb.ModelMetadataResponse{Name: name, Platform: platform}
	describe := func(list []port) (tensors []*pb.TensorMetadata) {
		for _, p := range list {
			tensors = append(tensors, &pb.TensorMetadata{Name: p.name, Datatype: p.datatype, Shape: slices.Clone(p.shape)})
		}
		return tensors
	}
	err := s.use(ctx, name, number, func(v *version, with *served) error {
		metadata.Inputs, metadata.Outputs = describe(with.signature.inputs), describe(with.signature.outputs)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, other := range slices.Backward(v.model.offered()) {
			if other.usable() && (number == "" || other == v) {
				metadata.Versions = append(metadata.Versions, other.String())
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return metadata, nil
}

// ModelConfig gives a model's config.pbtxt, completed with defaults and from the schema of forward.
func (s *Service) ModelConfig(ctx context.Context, name, number string) (config *pb.ModelConfig, err error) {
	err = s.use(ctx, name, number, func(_ *version, with *served) error {
		config = proto.CloneOf(with.config)
		config.Name = name
		if len(config.Input) == 0 {
			for _, p := range with.signature.inputs {
				config.Input = append(config.Input,
					&pb.ModelInput{Name: p.name, DataType: p.dataType(), Dims: p.dims(config), Optional: p.optional})
			}
		}
		if len(config.Output) == 0 {
			for _, p := range with.signature.outputs {
				config.Output = append(config.Output, &pb.ModelOutput{Name: p.name, DataType: p.dataType(), Dims: p.dims(config)})
			}
		}
		return nil
	})
	return config, err
}

func (p port) dataType() pb.DataType {
	for dataType, name := range configDatatypes {
		if name == p.datatype {
			return dataType
		}
	}
	return pb.DataType_TYPE_INVALID
}

// dims leaves out the batch dimension, as config.pbtxt does.
func (p port) dims(config *pb.ModelConfig) []int64 {
	return slices.Clone(p.shape[min(config.MaxBatchSize, 1):])
}
