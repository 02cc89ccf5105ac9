package torchbind_test

import (
	"context"
	"fmt"
	"log"

	"github.com/torchmem/torchmem/torchbind"
)

func Example() {
	ctx := context.Background()
	device, err := torchbind.OpenDevice("cpu")
	if err != nil {
		log.Fatal(err)
	}
	model, err := device.Load(ctx, "../examples/stages/two_heads.pt")
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	image := torchbind.FromSlice(make([]float32, 3*32*32), 1, 3, 32, 32)
	depth := torchbind.FromSlice(make([]float32, 32*32), 1, 1, 32, 32)
	out, err := model.Call(ctx, image, torchbind.Named("depth", depth))
	fmt.Println(out, err)
	// Output: [float32[1x10] float32[1x1x16x16]] <nil>
}
