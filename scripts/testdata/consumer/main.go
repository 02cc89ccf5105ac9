// Consumer is the program of a new module that imports manager; check-install.sh builds it. It serves the demo's models,
// which are in the folder that it is given, under a budget too small for them, and compares the answers with PyTorch's.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

type tensor struct {
	DType torchbind.DType
	Shape []int
	Data  []byte
}

func (t tensor) value() *torchbind.Tensor { return torchbind.FromBytes(t.DType, t.Data, t.Shape...) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx, dir := context.Background(), os.Args[1]
	var models []struct {
		Name          string
		Inputs, Wants []tensor
	}
	index, err := os.ReadFile(filepath.Join(dir, "index.json"))
	check(err)
	check(json.Unmarshal(index, &models))

	m, err := manager.New(manager.Config{Device: "cpu", Budget: 96 << 20})
	check(err)
	for _, model := range models {
		check(m.Register(ctx, model.Name, filepath.Join(dir, model.Name+".pt")))
	}
	for round := range 4 {
		for _, model := range models {
			got, err := m.Infer(ctx, model.Name, model.Inputs[round%2].value())
			check(err)
			difference, err := torchbind.Difference(got, model.Wants[round%2].value())
			check(err)
			if !(difference < 1e-3) {
				log.Fatalf("%s differs from PyTorch by %g", model.Name, difference)
			}
		}
	}
	stats, total := m.Stats(), int64(0)
	for _, model := range stats.Models {
		total += model.WeightsBytes
	}
	check(m.Close())
	fmt.Printf("Served %d MiB of models under a budget of %d MiB.\n", total>>20, stats.Budget>>20)
}
