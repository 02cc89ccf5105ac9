// Package bench measures the manager beside stock libtorch, in one process and one run.
package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// A Model is a file to measure, and its inputs.
type Model struct {
	Name, Path string
	Inputs     []inputspec.Spec
}

// inputsByPrefix fits the models of tools/export_models.py.
var inputsByPrefix = map[string]string{"image": "1x3x224x224", "text": "1x128:int64:30000"}

// Models lists the .pt files in dir. Those whose names start with image_ or text_ get inputs to match, and the others
// get inputs.
func Models(dir string, inputs []inputspec.Spec) ([]Model, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var models []Model
	for _, file := range files {
		name, isModel := strings.CutSuffix(file.Name(), ".pt")
		if !isModel {
			continue
		}
		model := Model{name, filepath.Join(dir, file.Name()), inputs}
		if prefix, _, cut := strings.Cut(name, "_"); cut && inputsByPrefix[prefix] != "" {
			if model.Inputs, err = inputspec.ParseAll([]string{inputsByPrefix[prefix]}); err != nil {
				return nil, err
			}
		} else if len(inputs) == 0 {
			return nil, fmt.Errorf("%s starts with neither image_ nor text_, so describe its inputs with --input", file.Name())
		}
		models = append(models, model)
	}
	if len(models) == 0 {
		return nil, fmt.Errorf("%s has no .pt files; tools/export_models.py writes the benchmark models", dir)
	}
	return models, nil
}

// variants is how many inputs rotate, so that a stale result is a wrong one.
const variants = 4

// A Workload is a model's rotating inputs, and what libtorch's unoptimised interpreter gives for them.
type Workload struct {
	Inputs [variants][]any
	Wants  [variants]any
	// Repeatable is false if libtorch itself gives two answers to one input, as with state or random numbers.
	Repeatable bool
}

// Tolerance allows for fused kernels and TF32. A wrong weight or a stale result is far past it.
const Tolerance = 1e-2

// NewWorkload runs the model in stock libtorch.
func NewWorkload(ctx context.Context, device *torchbind.Device, model Model) (*Workload, error) {
	method, err := forward(ctx, device, model.Path)
	if err != nil {
		return nil, err
	}
	reference, err := device.LoadReference(model.Path)
	if err != nil {
		return nil, err
	}
	defer reference.Close()
	w := &Workload{}
	for i := range variants {
		if w.Inputs[i], err = inputspec.Arguments(model.Inputs, method, uint64(i)); err != nil {
			return nil, err
		}
		want, _, err := reference.Call(torchbind.Interpreter, w.Inputs[i]...)
		if err != nil {
			return nil, fmt.Errorf("in stock libtorch: %w", err)
		}
		w.Wants[i] = want
	}
	again, _, err := reference.Call(torchbind.Interpreter, w.Inputs[0]...)
	if err != nil {
		return nil, err
	}
	difference, err := w.Difference(0, again)
	w.Repeatable = err == nil && difference < Tolerance/100
	return w, nil
}

func forward(ctx context.Context, device *torchbind.Device, path string) (torchbind.Method, error) {
	file, err := torchbind.OpenFile(path)
	if err != nil {
		return torchbind.Method{}, err
	}
	defer file.Close()
	model, err := device.LoadPaged(ctx, file, torchbind.PagingOptions{})
	if err != nil {
		return torchbind.Method{}, err
	}
	defer model.Close()
	return model.Info().Method("forward")
}

// Input gives the arguments of call i.
func (w *Workload) Input(i int) []any { return w.Inputs[i%variants] }

// Difference gives the relative error of got as the result of call i.
func (w *Workload) Difference(i int, got any) (float64, error) {
	return torchbind.Difference(got, w.Wants[i%variants])
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2].Round(100*time.Nanosecond)) / float64(time.Millisecond)
}
