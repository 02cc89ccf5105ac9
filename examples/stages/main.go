// Stages walks a model with two inputs and two outputs from load to release, with torchbind alone, and prints what the
// allocator holds after each step.
//
//	go run ./examples/stages -device cuda
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"

	"github.com/torchmem/torchmem/torchbind"
)

func main() {
	device := flag.String("device", "cpu", "cpu or cuda:N")
	path := flag.String("model", "examples/stages/two_heads.pt", "the model file")
	flag.Parse()
	if err := walk(context.Background(), os.Stdout, *device, *path); err != nil {
		log.Fatal(err)
	}
}

func walk(ctx context.Context, out io.Writer, deviceName, path string) error {
	device, err := torchbind.OpenDevice(deviceName)
	if err != nil {
		return err
	}
	show := func(stage string) {
		stats, _ := device.Stats()
		fmt.Fprintf(out, "%-14s allocated %9d  peak %9d  reserved %9d\n", stage, stats.Allocated, stats.PeakAllocated, stats.Reserved)
		_ = device.ResetPeakStats()
	}

	model, err := device.Load(ctx, path)
	if err != nil {
		return err
	}
	defer model.Close() // closing twice is safe, so the steps below can also close early
	fmt.Fprintln(out, model.Info().Methods[0])
	show("load")

	const batch = 64
	image, imageErr := device.Upload(ctx, noise(batch, 3, 32, 32))
	depth, depthErr := device.Upload(ctx, noise(batch, 1, 32, 32))
	defer torchbind.CloseAll([]any{image, depth})
	if err := errors.Join(imageErr, depthErr); err != nil {
		return err
	}
	show("inputs")

	outputs, err := model.CallOnDevice(ctx, "forward", image, depth)
	if err != nil {
		return err
	}
	defer torchbind.CloseAll(outputs)
	show("call")
	for _, output := range outputs.(torchbind.Tuple) {
		tensor, err := output.(*torchbind.DeviceTensor).Download(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "  output", tensor)
	}

	torchbind.CloseAll([]any{outputs, image, depth})
	show("tensors freed")
	err = device.EmptyCache()
	show("emptyCache")
	err = errors.Join(err, model.Close())
	show("unload")
	err = errors.Join(err, device.ReleaseWorkspaces(), device.EmptyCache())
	show("release")
	return err
}

func noise(shape ...int) *torchbind.Tensor {
	count := 1
	for _, size := range shape {
		count *= size
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = rand.Float32()
	}
	return torchbind.FromSlice(values, shape...)
}
