package report

import (
	"context"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A subject is the model on one of the two paths. Unloading and clearing may be repeated, and loading may follow them.
type subject interface {
	load(ctx context.Context, path string) (torchbind.Info, error)
	// place readies arguments for call. Free them with closeInputs, even after an error.
	place(ctx context.Context, arguments []any) ([]any, error)
	call(ctx context.Context, method string, inputs []any) (any, error)
	unload(ctx context.Context) error
	// clear frees what outlives the model, and lifts the limit.
	clear() error
}

type plain struct {
	device  *torchbind.Device
	limit   int64
	callers int64 // the cap to put back
	model   *torchbind.Model
}

func (p *plain) load(ctx context.Context, path string) (_ torchbind.Info, err error) {
	if p.limit > 0 {
		err = p.device.SetMemoryCap(p.limit)
	}
	if err == nil {
		p.model, err = p.device.Load(ctx, path)
	}
	if err != nil {
		return torchbind.Info{}, err
	}
	return p.model.Info(), nil
}

func (p *plain) place(ctx context.Context, arguments []any) ([]any, error) {
	inputs, err := inputspec.MapTensors(arguments, func(t *torchbind.Tensor) (any, error) { return p.device.Upload(ctx, t) })
	return inputs.([]any), err
}

func (p *plain) call(ctx context.Context, method string, inputs []any) (any, error) {
	return p.model.CallOnDevice(ctx, method, inputs...)
}

func (p *plain) unload(context.Context) error {
	if p.model == nil {
		return nil
	}
	return p.model.Close()
}

func (p *plain) clear() error {
	if p.limit > 0 {
		if err := p.device.SetMemoryCap(p.callers); err != nil {
			return err
		}
	}
	return p.device.ReleaseWorkspaces()
}

// managed takes its inputs from the host, and gives its outputs there.
type managed struct {
	device     *torchbind.Device
	budget     int64
	manager    *manager.Manager
	registered bool
}

const managedName = "model"

func (m *managed) load(ctx context.Context, path string) (_ torchbind.Info, err error) {
	// More lanes would repeat a call side by side to capture it, and the peak would be that of them all.
	if m.manager, err = manager.New(manager.Config{Device: m.device.String(), Budget: m.budget, Lanes: 1}); err != nil {
		return torchbind.Info{}, err
	}
	err = m.manager.Register(ctx, managedName, path)
	if m.registered = err == nil; m.registered {
		err = m.manager.Prefetch(ctx, managedName)
	}
	model, _ := m.manager.Stats().Model(managedName)
	return model.Info, err
}

func (m *managed) place(_ context.Context, arguments []any) ([]any, error) { return arguments, nil }

func (m *managed) call(ctx context.Context, method string, inputs []any) (any, error) {
	return m.manager.InferMethod(ctx, managedName, method, inputs...)
}

func (m *managed) unload(ctx context.Context) error {
	if !m.registered {
		return nil
	}
	m.registered = false
	return m.manager.Unregister(ctx, managedName)
}

func (m *managed) clear() error {
	if m.manager == nil {
		return nil
	}
	return m.manager.Close()
}

func closeInputs(inputs []any) {
	for _, input := range inputs {
		if keyword, ok := input.(torchbind.Keyword); ok {
			input = keyword.Value
		}
		torchbind.CloseAll(input)
	}
}
