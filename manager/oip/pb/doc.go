// Package pb holds the messages of the Open Inference Protocol and of Triton's model configuration. It links no gRPC.
//
// On the wire they are those of the protocol's package "inference". They are registered as "torchmem.oip", so a
// program can link a generated Triton client beside them.
package pb

// This needs protoc. The plug-in is that of the protobuf module in go.mod.
//go:generate go build -o ../../../bin/ google.golang.org/protobuf/cmd/protoc-gen-go
//go:generate protoc --plugin=../../../bin/protoc-gen-go -I ../../.. --go_out=../../.. --go_opt=paths=source_relative manager/oip/pb/config.proto manager/oip/pb/inference.proto
