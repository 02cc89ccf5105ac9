package rpc_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

func ExampleRegister() {
	m, err := manager.New(manager.Config{Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	service, err := oip.New(m, "../internal/oiptest/testdata", oip.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer service.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(rpc.ServerOptions(service)...)
	rpc.Register(server, service)
	go func() { _ = server.Serve(listener) }()
	defer server.GracefulStop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	request := &pb.ModelInferRequest{
		ModelName:        "total",
		Inputs:           []*pb.InferTensor{{Name: "x", Datatype: "UINT8", Shape: []int64{3}}},
		RawInputContents: [][]byte{{1, 2, 3}},
	}
	var response pb.ModelInferResponse
	if err := conn.Invoke(context.Background(), rpc.Method("ModelInfer"), request, &response); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %d\n", response.Outputs[0].Datatype, response.RawOutputContents[0])
	// Output: INT64 [6 0 0 0 0 0 0 0]
}
