// Package rpc serves an [oip.Service] over gRPC, as inference.GRPCInferenceService. docs/protocol.md lists the methods,
// and package pb has their messages.
//
// It authenticates no one. The server's interceptors run as usual, with differences that come of keeping to
// [oip.Limits]. A request's raw_input_contents are reused once the interceptors have returned. A stream interceptor's
// RecvMsg is not called, nor is its SendMsg for a response of over 128 KiB.
//
// Importing the package registers the gzip and deflate compressors with gRPC.
package rpc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

// ServiceName is the service's name on the wire.
const ServiceName = "inference.GRPCInferenceService"

// Method gives the full name of a method such as "ModelInfer", for [grpc.ClientConn.Invoke] and for interceptors.
func Method(name string) string { return "/" + ServiceName + "/" + name }

const (
	// streamWindow lets an image arrive without a round trip. It is also the most that a stream holds unread.
	streamWindow     = 1 << 20
	connectionWindow = 16 << 20
	maxStreams       = 256 // on one connection; its client queues the rest
	// socketBuffer takes an image in a few system calls, where gRPC's 32 KiB would take twenty.
	socketBuffer   = 256 << 10
	maxHeaderBytes = 64 << 10
)

// ServerOptions gives the options that suit the service. Add credentials and interceptors to them.
func ServerOptions(service *oip.Service) []grpc.ServerOption {
	limits := service.Limits()
	return []grpc.ServerOption{
		grpc.MaxRecvMsgSize(limits.MaxRequestBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.ConnectionTimeout(limits.TransferTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: limits.TransferTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
}

type server struct {
	service *oip.Service
}

// Register adds the service to a gRPC server.
func Register(registrar grpc.ServiceRegistrar, service *oip.Service) {
	s := server{service}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: ServiceName,
		HandlerType: (*any)(nil),
		Methods: []grpc.MethodDesc{
			unary(s, "ServerLive", s.serverLive),
			unary(s, "ServerReady", s.serverReady),
			unary(s, "ServerMetadata", s.serverMetadata),
			unary(s, "ModelReady", s.modelReady),
			unary(s, "ModelMetadata", s.modelMetadata),
			unary(s, "ModelConfig", s.modelConfig),
			unary(s, "ModelInfer", s.infer),
			unary(s, "RepositoryIndex", s.index),
			unary(s, "RepositoryModelLoad", s.load),
			unary(s, "RepositoryModelUnload", s.unload),
		},
		Streams: []grpc.StreamDesc{{StreamName: "ModelStreamInfer", Handler: s.stream, ServerStreams: true, ClientStreams: true}},
	}, s)
}

func unary[M any, Request interface {
	*M
	proto.Message
}, Response any](s server, name string, answer func(context.Context, Request) (Response, error)) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{Server: s, FullMethod: Method(name)}
	// A request with no fields is not read. Health checks are such, and strangers may send them, so they must hold nothing.
	hasFields := Request(new(M)).ProtoReflect().Descriptor().Fields().Len() > 0
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (response any, err error) {
			request, lease := Request(new(M)), s.service.Lease()
			var succeeded atomic.Bool // an interceptor may leave the call running on another goroutine
			defer func() { lease.Release(succeeded.Load() && err == nil) }()
			if hasFields {
				if err := s.receive(ctx, request, lease, decode, false); err != nil {
					return nil, statusOf(err).Err()
				}
			}
			call := func(ctx context.Context, request any) (any, error) {
				response, err := answer(context.WithValue(ctx, leaseKey{}, lease), request.(Request))
				succeeded.Store(err == nil)
				return response, statusOf(err).Err()
			}
			if intercept == nil {
				response, err = call(ctx, request)
			} else {
				response, err = intercept(ctx, request, info, call)
			}
			if err != nil {
				return nil, err
			}
			if sent, err := s.send(ctx, response); sent || err != nil {
				return &grpc.PreparedMsg{}, err // which has no bytes
			}
			return response, nil
		},
	}
}

func statusOf(err error) *status.Status {
	if own, ok := status.FromError(err); ok {
		return own
	}
	_, code := oip.Status(err)
	return status.New(codes.Code(code), strings.ToValidUTF8(fmt.Sprintf("%.*s", maxErrorRunes, err), "?"))
}

// maxErrorRunes keeps a message within the 8 KiB of trailers that clients accept.
const maxErrorRunes = 2000

func (s server) serverLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: true}, nil
}

func (s server) serverReady(context.Context, *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: s.service.Ready() == nil}, nil
}

func (s server) serverMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	return s.service.ServerMetadata(), nil
}

func (s server) modelReady(_ context.Context, r *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	return &pb.ModelReadyResponse{Ready: s.service.ModelReady(r.Name, r.Version) == nil}, nil
}

func (s server) modelMetadata(ctx context.Context, r *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	return s.service.ModelMetadata(ctx, r.Name, r.Version)
}

func (s server) modelConfig(ctx context.Context, r *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	config, err := s.service.ModelConfig(ctx, r.Name, r.Version)
	return &pb.ModelConfigResponse{Config: config}, err
}

func (s server) index(_ context.Context, r *pb.RepositoryIndexRequest) (*pb.RepositoryIndexResponse, error) {
	if err := checkRepository(r.RepositoryName); err != nil {
		return nil, err
	}
	return &pb.RepositoryIndexResponse{Models: s.service.Index(r.Ready)}, nil
}

func (s server) load(ctx context.Context, r *pb.RepositoryModelLoadRequest) (*pb.RepositoryModelLoadResponse, error) {
	if err := checkRepository(r.RepositoryName); err != nil {
		return nil, err
	}
	return &pb.RepositoryModelLoadResponse{}, s.service.Load(ctx, r.ModelName, slices.Sorted(maps.Keys(r.Parameters))...)
}

func (s server) unload(ctx context.Context, r *pb.RepositoryModelUnloadRequest) (*pb.RepositoryModelUnloadResponse, error) {
	if err := checkRepository(r.RepositoryName); err != nil {
		return nil, err
	}
	return &pb.RepositoryModelUnloadResponse{}, s.service.Unload(ctx, r.ModelName)
}

func checkRepository(name string) error {
	if name != "" {
		return fmt.Errorf("%w: repository_name; there is one repository, so leave it empty", oip.ErrUnsupported)
	}
	return nil
}
