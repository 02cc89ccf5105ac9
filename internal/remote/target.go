package remote

import (
	"context"
	"fmt"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

type target struct {
	client   *Client
	protocol string
	free     map[string]int64 // on each GPU, while the server was dormant
}

// Target gives a dormant server as a [bench.Target]. The protocol's outputs are a flat list, so it changes the tenants'
// right answers to that form.
func Target(client *Client, protocol string, tenants []bench.Tenant) (_ bench.Target, err error) {
	for _, tenant := range tenants {
		for _, w := range []*bench.Workload{tenant.Workload, tenant.Burst} {
			for i := 0; w != nil && i < len(w.Wants); i++ {
				if w.Wants[i], err = flatten(nil, w.Wants[i]); err != nil {
					return nil, fmt.Errorf("%s: %w", tenant.Name, err)
				}
			}
		}
	}
	return target{client, protocol, sysmem.FreeByUUID()}, nil
}

func flatten(tensors torchbind.Tuple, result any) (_ torchbind.Tuple, err error) {
	var items []any
	switch v := result.(type) {
	case nil:
	case *torchbind.Tensor:
		return append(tensors, v), nil
	case []any:
		items = v
	case torchbind.Tuple:
		items = v
	case torchbind.NamedTuple:
		items = v.Values
	case torchbind.Dict:
		for _, entry := range v {
			items = append(items, entry.Value)
		}
	default:
		return nil, fmt.Errorf("its result has a %T, and only tensors are checked over a protocol", result)
	}
	for i := 0; i < len(items) && err == nil; i++ {
		tensors, err = flatten(tensors, items[i])
	}
	return tensors, err
}

// Call is [Client.Infer] for tensors, which may be [torchbind.Named]. The result has each output.
func (c *Client) Call(ctx context.Context, protocol, model string, args ...any) (result torchbind.Tuple, err error) {
	inputs := make([]oip.Tensor, len(args))
	for i, arg := range args {
		name := fmt.Sprintf("INPUT__%d", i)
		if keyword, ok := arg.(torchbind.Keyword); ok {
			name, arg = keyword.Name, keyword.Value
		}
		t, ok := arg.(*torchbind.Tensor)
		if !ok {
			return nil, fmt.Errorf("%s takes a %T, and only tensors are sent over a protocol", model, arg)
		}
		if inputs[i], err = oip.FromTorch(name, t); err != nil {
			return nil, err
		}
	}
	outputs, err := c.Infer(ctx, protocol, model, inputs...)
	for _, output := range outputs {
		result = append(result, output.Torch())
	}
	return result, err
}

func (t target) Infer(ctx context.Context, name string, args ...any) (any, error) {
	return t.client.Call(ctx, t.protocol, name, args...)
}

// Evict leaves the model where it is. The protocol can only unload it, which would time its parsing too.
func (target) Evict(context.Context, string) error { return nil }

func (t target) Usage(ctx context.Context) (bench.Usage, error) {
	stats, err := t.client.Stats(ctx)
	usage := bench.Usage{Moved: stats.Moved, Driver: stats.Process}
	if stats.Process == 0 {
		for uuid, free := range sysmem.FreeByUUID() {
			usage.Driver = max(usage.Driver, t.free[uuid]-free)
		}
	}
	return usage, err
}
