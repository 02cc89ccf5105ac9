package bench

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// A Plan says which models make up a fleet, and what they are called with.
type Plan struct {
	Dir    string
	Names  []string // of files in Dir, without .pt
	Inputs []string // specs, for models that are named neither image_* nor text_*
	Shapes Shapes
	// Burst, if set, is the batch size of a second workload for each tenant.
	Burst int
	// Tolerance is the relative error that a result may have.
	Tolerance float64
}

// A Tenant is one model of a fleet, with its inputs and their right answers.
type Tenant struct {
	Name, Path      string
	Workload, Burst *Workload
}

// Check finds the mistakes that need no model to be loaded.
func (p Plan) Check() error {
	given, err := inputspec.ParseAll(p.Inputs)
	if err != nil {
		return err
	}
	largest := p.Shapes
	largest.Batch = max(largest.Batch, p.Burst)
	for _, name := range p.Names {
		model, invalid := largest.model(p.Dir, name, given, 0)
		if _, err := os.Stat(model.Path); err != nil {
			return fmt.Errorf("the requests name %q: %w", name, err)
		}
		if invalid != nil {
			return invalid
		}
	}
	return nil
}

// Tenant runs one model of the plan in stock libtorch. It refuses a model whose wrong answers could go unseen.
func (p Plan) Tenant(ctx context.Context, device *torchbind.Device, name string) (Tenant, error) {
	given, err := inputspec.ParseAll(p.Inputs)
	if err != nil {
		return Tenant{}, err
	}
	model, err := p.Shapes.model(p.Dir, name, given, 0)
	if err != nil {
		return Tenant{}, err
	}
	var method torchbind.Method // only the user's own inputs need the schema, which costs a second parse
	if !isImage(name) && !isText(name) {
		if method, err = forward(ctx, device, model.Path); err != nil {
			return Tenant{}, err
		}
	}
	reference, err := device.LoadReference(model.Path)
	if err != nil {
		return Tenant{}, err
	}
	defer reference.Close()
	workload := func(shapes Shapes) (*Workload, error) {
		inputs, err := shapes.inputs(name, given, method)
		if err != nil {
			return nil, err
		}
		w, err := answer(reference, inputs)
		if err != nil {
			return nil, err
		}
		return w, w.vet(p.Tolerance)
	}
	tenant := Tenant{Name: name, Path: model.Path}
	if tenant.Workload, err = workload(p.Shapes); err == nil && p.Burst > 0 {
		p.Shapes.Batch = p.Burst
		tenant.Burst, err = workload(p.Shapes)
	}
	return tenant, err
}

func (w *Workload) vet(tolerance float64) error {
	if !w.Repeatable {
		return errors.New("stock libtorch gives two answers to one input, so its results cannot be checked")
	}
	if _, err := w.check(1, w.Wants[0], tolerance); err == nil {
		return errors.New("the check could not see a stale output, because two of its inputs give the same result; " +
			"give random inputs that the result depends on")
	}
	return nil
}
