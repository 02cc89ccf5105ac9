// Package bench measures the manager beside stock libtorch, in one run.
package bench

import (
	"context"
	"fmt"
	"os"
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
		model, err := Shapes{}.model(dir, name, inputs, 0)
		if err != nil {
			return nil, err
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
	Inputs [][]any
	Wants  []any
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
	inputs := make([][]any, variants)
	for i := range inputs {
		if inputs[i], err = inputspec.Arguments(model.Inputs, method, uint64(i)); err != nil {
			return nil, err
		}
	}
	reference, err := device.LoadReference(model.Path)
	if err != nil {
		return nil, err
	}
	defer reference.Close()
	return answer(reference, inputs)
}

func answer(reference *torchbind.Reference, inputs [][]any) (*Workload, error) {
	w := &Workload{Inputs: inputs}
	for _, arguments := range inputs {
		want, _, err := reference.Call(torchbind.Interpreter, arguments...)
		if err != nil {
			return nil, fmt.Errorf("in stock libtorch: %w", err)
		}
		w.Wants = append(w.Wants, want)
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
func (w *Workload) Input(i int) []any { return w.Inputs[i%len(w.Inputs)] }

// Difference gives the relative error of got as the result of call i.
func (w *Workload) Difference(i int, got any) (float64, error) {
	return torchbind.Difference(got, w.Wants[i%len(w.Wants)])
}

// check is Difference, and an error if that is past the tolerance.
func (w *Workload) check(i int, got any, tolerance float64) (float64, error) {
	difference, err := w.Difference(i, got)
	if err == nil && difference > tolerance {
		err = fmt.Errorf("its result differs from libtorch's by %.2g of its size", difference)
	}
	return difference, err
}

func medianMillis(times []time.Duration) float64 { return percentileMillis(times, 50) }

func percentileMillis(times []time.Duration, percent int) float64 {
	slices.Sort(times)
	return float64(times[len(times)*percent/100].Round(100*time.Nanosecond)) / float64(time.Millisecond)
}
