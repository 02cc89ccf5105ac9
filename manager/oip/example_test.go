package oip_test

import (
	"context"
	"fmt"
	"log"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

func Example() {
	m, err := manager.New(manager.Config{Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	service, err := oip.New(m, "internal/oiptest/testdata", oip.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer service.Close()

	x := oip.Tensor{Name: "x", Datatype: "FP32", Shape: []int64{2}, Data: torchbind.FromSlice([]float32{10, 20}).Bytes()}
	response, err := service.Infer(context.Background(), oip.Request{Model: "named", Inputs: []oip.Tensor{x}})
	if err != nil {
		log.Fatal(err)
	}
	for _, output := range response.Outputs {
		fmt.Println(output.Name, output.Torch().Float64s())
	}
	// Output:
	// low [9 19]
	// high [11 21]
}
