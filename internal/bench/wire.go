package bench

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"

	"github.com/torchmem/torchmem/torchbind"
)

// A fleet's answers are made in a process of their own. A thread that has run libtorch keeps library handles, kernels
// and heap for good, and they would count as the manager's memory.

// WriteTenants makes each tenant of the plan, and writes it for [ReadTenants].
func WriteTenants(ctx context.Context, to io.Writer, device *torchbind.Device, plan Plan) error {
	registerValues()
	encoder := gob.NewEncoder(to)
	for _, name := range plan.Names {
		tenant, err := plan.Tenant(ctx, device, name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		tenant.swapTensors()
		if err := encoder.Encode(tenant); err != nil {
			return err
		}
	}
	return nil
}

// ReadTenants reads what [WriteTenants] wrote for the plan.
func ReadTenants(from io.Reader, plan Plan) ([]Tenant, error) {
	registerValues()
	decoder := gob.NewDecoder(from)
	tenants := make([]Tenant, len(plan.Names))
	for i := range tenants {
		if err := decoder.Decode(&tenants[i]); err != nil {
			return nil, err
		}
		tenants[i].swapTensors()
	}
	return tenants, nil
}

// A wireTensor is a tensor that gob can carry.
type wireTensor struct {
	DType torchbind.DType
	Shape []int
	Data  []byte
}

func registerValues() {
	for _, value := range []any{
		wireTensor{}, []any{}, torchbind.Tuple{}, torchbind.Dict{}, torchbind.NamedTuple{}, torchbind.Object{},
		torchbind.Enum{}, torchbind.DeviceName(""), torchbind.Keyword{},
	} {
		gob.Register(value)
	}
}

// swapTensors turns each tensor into a wireTensor, or back, in place.
func (t Tenant) swapTensors() {
	for _, w := range []*Workload{t.Workload, t.Burst} {
		if w != nil {
			for i := range w.Inputs {
				swapTensors(w.Inputs[i])
			}
			swapTensors(w.Wants)
		}
	}
}

func swapTensors(value any) any {
	var items []any
	switch v := value.(type) {
	case *torchbind.Tensor:
		return wireTensor{v.DType(), v.Shape(), v.Bytes()}
	case wireTensor:
		return torchbind.FromBytes(v.DType, v.Data, v.Shape...)
	case torchbind.Keyword:
		return torchbind.Named(v.Name, swapTensors(v.Value))
	case torchbind.Dict:
		for i, entry := range v {
			v[i] = torchbind.Entry{Key: swapTensors(entry.Key), Value: swapTensors(entry.Value)}
		}
	case []any:
		items = v
	case torchbind.Tuple:
		items = v
	case torchbind.NamedTuple:
		items = v.Values
	case torchbind.Object:
		items = v.Values
	}
	for i := range items {
		items[i] = swapTensors(items[i])
	}
	return value
}
