// Command cudacheck compiles the shim's CUDA code on a machine without a GPU. `make cuda-check` runs it.
package main

import (
	"context"
	"log"

	"github.com/torchmem/torchmem"
	"github.com/torchmem/torchmem/internal/setup"
)

func main() {
	log.SetFlags(0)
	opts := setup.Options{Install: true, Progress: func(step string) { log.Print(step) }}
	if err := setup.CheckCUDA(context.Background(), torchmem.Source, opts); err != nil {
		log.Fatal(err)
	}
}
