package manager_test

import (
	"context"
	"fmt"
	"log"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func Example() {
	ctx := context.Background()
	m, err := manager.New(manager.Config{Device: "cpu", Budget: 1 << 30})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	image := torchbind.FromSlice(make([]float32, 3*32*32), 1, 3, 32, 32)
	depth := torchbind.FromSlice(make([]float32, 32*32), 1, 1, 32, 32)
	if err := m.Register(ctx, "heads", "../examples/stages/two_heads.pt", manager.WithExample(image, depth)); err != nil {
		log.Print(err)
		return
	}
	out, err := m.Infer(ctx, "heads", image, depth)
	fmt.Println(out, err)
	// Output: [float32[1x10] float32[1x1x16x16]] <nil>
}
