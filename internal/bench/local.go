package bench

import (
	"context"

	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// local is a manager in this process.
type local struct {
	*manager.Manager
	device *torchbind.Device
}

// Local registers the tenants with m, and gives it as a [Target].
func Local(ctx context.Context, m *manager.Manager, device *torchbind.Device, tenants []Tenant) (Target, error) {
	for _, tenant := range tenants {
		if err := m.Register(ctx, tenant.Name, tenant.Path); err != nil {
			return nil, err
		}
	}
	return local{m, device}, nil
}

func (l local) Evict(ctx context.Context, name string) error {
	if err := l.Manager.Evict(ctx, name); err != nil {
		return err
	}
	return l.device.EmptyCache()
}

func (l local) Usage(context.Context) (Usage, error) {
	moved := l.Stats().MovedBytes
	if !l.device.IsCUDA() {
		resident, err := sysmem.Resident()
		return Usage{moved, resident}, err
	}
	free, total, err := l.device.Memory()
	return Usage{moved, total - free}, err
}
