// Command track shows which lines of a Go program take memory: it keeps each batch's results, and the tracker names them.
//
//	go run ./examples/track [-device cuda] [-json]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/torchmem/torchmem/manager/track"
	"github.com/torchmem/torchmem/torchbind"
)

func main() {
	device := flag.String("device", "cpu", "cpu, cuda or cuda:N")
	path := flag.String("model", "examples/stages/two_heads.pt", "a TorchScript file that takes an image and a depth map")
	asJSON := flag.Bool("json", false, "print JSON")
	flag.Parse()
	report, err := run(context.Background(), *device, *path)
	if err == nil && *asJSON {
		err = json.NewEncoder(os.Stdout).Encode(report)
	} else if err == nil {
		fmt.Print(report)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, deviceName, path string) (track.Report, error) {
	device, err := torchbind.OpenDevice(deviceName)
	if err != nil {
		return track.Report{}, err
	}
	tracker, err := track.New(device)
	if err != nil {
		return track.Report{}, err
	}
	err = classify(ctx, device, path, tracker)
	tracker.Track("all closed")
	err = errors.Join(err, tracker.Close())
	return tracker.Report(), err
}

// classify works the same with a nil tracker.
func classify(ctx context.Context, device *torchbind.Device, path string, tracker *track.Tracker) error {
	model, err := device.Load(ctx, path)
	if err != nil {
		return err
	}
	defer model.Close()
	tracker.Track("loaded")

	const batch = 1024
	images, err := device.Upload(ctx, torchbind.FromSlice(make([]float32, batch*3*16*16), batch, 3, 16, 16))
	if err != nil {
		return err
	}
	defer images.SetName("images").Close()
	depths := torchbind.FromSlice(make([]float32, batch*16*16), batch, 1, 16, 16) // uploaded for each call
	tracker.Track("uploaded")

	epoch := tracker.Stage("epoch")
	defer epoch.End()
	for i := range 3 {
		call := epoch.Stage("call")
		result, err := model.CallOnDevice(ctx, "forward", images, depths)
		call.End()
		if err != nil {
			return err
		}
		defer torchbind.CloseAll(result) // the mistake: this waits for the end of the function, not of the loop
		torchbind.NameAll(fmt.Sprint("result", i), result)
	}
	tracker.Track("after the loop")
	return nil
}
