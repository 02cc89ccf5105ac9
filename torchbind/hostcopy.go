package torchbind

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// loadWithHostCopy is LoadPaged for [PagingOptions.HostCopy]. Where each weight goes is known only after the parse, so
// meanwhile the pages are taken and pinned, which is most of the work, and the kernel reads the file into its cache.
func (d *Device) loadWithHostCopy(ctx context.Context, file *File, options PagingOptions) (*PagedModel, error) {
	var (
		beside sync.WaitGroup
		host   = &hostMemory{}
	)
	beside.Go(file.archive.ReadAhead)
	if size := file.rangeBytes(); size > 0 {
		beside.Go(func() {
			if pinned, err := newPinnedMemory(d, size); err == nil { // CopyToHost will meet the error again
				host = pinned
			}
		})
	}
	options.HostCopy = false
	m, err := d.LoadPaged(ctx, file, options)
	beside.Wait()
	if err != nil {
		return nil, errors.Join(err, host.free())
	}
	// State and scalars are in the file and not in the range, and __setstate__ can add weights.
	if spare := int64(len(host.bytes)) - m.fixed.HostCopy; m.fixed.HostCopy == 0 || spare < 0 || spare > hugePage {
		err = host.free()
	} else {
		m.fixed.HostCopy += spare
		err = m.fillHost(ctx, host)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// CopyToHost reads the weights into pinned memory, from where they reach a GPU at the speed of the bus.
func (m *PagedModel) CopyToHost(ctx context.Context) error {
	return m.move(func() error {
		if m.host != nil || m.fixed.HostCopy == 0 {
			return nil
		}
		host, err := newPinnedMemory(m.device, m.fixed.HostCopy)
		if err != nil {
			return err
		}
		return m.fillHost(ctx, host)
	})
}

// fillHost makes host the model's copy, or frees it.
func (m *PagedModel) fillHost(ctx context.Context, host *hostMemory) error {
	if err := m.source.read(ctx, host.bytes, 0); err != nil {
		return errors.Join(err, host.free())
	}
	if m.compress {
		host.fold(m.info.TableBytes) // calls read tables in the copy
	}
	m.host = host
	return nil
}

// HasHostCopy reports whether the weights are in pinned memory.
func (m *PagedModel) HasHostCopy() bool {
	m.moving.Lock()
	defer m.moving.Unlock()
	return m.host != nil
}

// Compression is about how many fewer bytes cross the link in a whole swap-in, because the host copy is compressed.
func (m *PagedModel) Compression() int64 {
	m.moving.Lock()
	defer m.moving.Unlock()
	if m.host == nil {
		return 0
	}
	return m.host.saved()
}

// DropHostCopy undoes [PagedModel.CopyToHost]. Weights on the device stay, unless calls read the tables in the copy:
// then it first places those on the device.
func (m *PagedModel) DropHostCopy() error { return m.move(m.dropHostCopy) }

func (m *PagedModel) dropHostCopy() error {
	if m.host == nil {
		return nil
	}
	err := errors.Join(m.placeTables(nil), m.weights.wait(), m.host.free())
	m.host = nil
	return err
}

// PlaceTables says whether calls on a GPU read the model's tables in its host copy, across the bus, or on the device, as
// at first. A change waits for running calls, evicts the model and makes its graphs stale.
func (m *PagedModel) PlaceTables(onHost bool) error {
	return m.move(func() error {
		if !onHost {
			return m.placeTables(nil)
		}
		if m.host == nil || m.fixed.Tables == 0 {
			return fmt.Errorf("%w: only a model with tables and a host copy can leave them on the host", ErrArgument)
		}
		return m.placeTables(m.host)
	})
}

func (m *PagedModel) placeTables(host *hostMemory) error {
	weights, ok := m.weights.(*gpuRange)
	if !ok || weights.tables == host {
		return nil
	}
	m.calls.Lock()
	defer m.calls.Unlock()
	m.placing++
	err := errors.Join(m.unmap(0), weights.placeTables(host))
	m.size.Store(weights.size())
	return err
}
