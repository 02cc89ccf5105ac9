// Command shimpath builds the shim and prints its path. It does not open it: a shim with AddressSanitizer can be opened
// only by a process that has preloaded libraries, and those are found from the shim.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/torchmem/torchmem"
	"github.com/torchmem/torchmem/internal/setup"
)

func main() {
	log.SetFlags(0)
	path, err := setup.Shim(context.Background(), torchmem.Source, setup.Options{
		Install: true, Progress: func(step string) { log.Print(step) },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}
