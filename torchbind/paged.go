package torchbind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// PagingOptions change how a [PagedModel] holds its weights.
type PagingOptions struct {
	// MovableWeights gives the weights a new address at each swap-in, as on a GPU without virtual memory management.
	// Calls then cannot be captured.
	MovableWeights bool
	// Poison overwrites memory before it is filled and, on a GPU, before it is freed. A test then sees any read of
	// weights that are not there.
	Poison bool
	// HostCopy tries [PagedModel.CopyToHost] too, which takes less time than afterwards, because memory is pinned while the
	// code is parsed. That takes [File.Footprint] bytes. [PagedModel.HasHostCopy] says whether it worked.
	HostCopy bool
	// Uncompressed leaves the host copy as the weights are. Otherwise float32 and bfloat16 cross the link in about seven
	// eighths of their bytes, and arrive unchanged.
	Uncompressed bool
}

// A PagedModel is a model whose weights can leave the device and come back, while its code and its state stay. It
// starts evicted.
type PagedModel struct {
	program
	source   *source
	compress bool
	weights  weightRange
	fixed    Footprint    // all but Device and State
	size     atomic.Int64 // of the range, which depends on where the tables are
	state    atomic.Int64 // bytes of loose weights when they last moved

	moving sync.Mutex // guards the next three, and is held through each change of residence
	host   *hostMemory
	unread []part // state on the CPU, until the first swap-in
	held   int64  // bytes of the range that are on the device

	calls    sync.RWMutex // held for reading by each call
	resident bool
	placing  int // counts the times that the tables changed address
}

// Footprint says what memory a [PagedModel] takes.
type Footprint struct {
	// Device is what its read-only weights take on the device while it is resident, outside the allocator.
	Device int64
	// HostCopy is what [PagedModel.CopyToHost] takes. It is zero on the CPU.
	HostCopy int64
	// State is what the next swap-in takes from the allocator, for weights that calls may write. A GPU's wait in host
	// memory while it is evicted. The CPU's stay in the allocator, so this is zero after the first swap-in.
	State int64
	// Kept is host memory that only Close frees: packed weights, and weights that the file does not hold as they are.
	Kept int64
	// Step is the unit in which [PagedModel.Trim] can keep weights. It is zero for a model with state, or movable weights.
	Step int64
	// Tables is how much smaller Device is while the tables stay on the host. See [PagedModel.PlaceTables].
	Tables int64
}

// LoadPaged parses a model and, unless it is to make a host copy, reads next to none of its weights. The file must stay
// open while the model is.
func (d *Device) LoadPaged(ctx context.Context, file *File, options PagingOptions) (*PagedModel, error) {
	if options.HostCopy && d.IsCUDA() {
		return d.loadWithHostCopy(ctx, file, options)
	}
	p, layout, err := d.parse(ctx, file, true)
	if err != nil {
		return nil, err
	}
	m := &PagedModel{program: *p, source: newSource(file, layout.parts), compress: !options.Uncompressed}
	m.fixed.Kept = layout.opaqueBytes + m.source.literalBytes()
	var loose int64
	for _, part := range layout.parts {
		if part.offset < 0 {
			loose += int64(len(part.data))
		}
	}
	if d.IsCUDA() {
		m.state.Store(loose)
		m.fixed.HostCopy = hostSize(layout.rangeBytes)
		err = m.placeOnGPU(layout.rangeBytes, options)
	} else {
		m.unread = slices.DeleteFunc(layout.parts, func(p part) bool { return p.offset >= 0 })
		if loose > 0 {
			m.state.Store(loose + loose/8 + int64(len(m.unread))*128) // with the allocator's rounding
		}
		if m.info.State == "" {
			m.fixed.Step = hugePage
		}
		m.weights, err = newCPURange(&m.program, layout.rangeBytes, options.Poison)
	}
	if err != nil {
		return nil, errors.Join(err, m.free())
	}
	m.size.Store(m.weights.size())
	m.life = newLifetime("model " + file.Path())
	enlist(m, &m.program, file.Path(), (*PagedModel).weightRows)
	return m, nil
}

func (m *PagedModel) placeOnGPU(size int64, options PagingOptions) error {
	weights, err := newGPURange(&m.program, size, options)
	if err != nil {
		return err
	}
	m.weights, m.fixed.Tables = weights, weights.tablePages()
	if weights.fixed && m.info.State == "" {
		m.fixed.Step = weights.step()
	}
	for i := range m.info.Methods {
		if method := &m.info.Methods[i]; !weights.fixed && method.NoReplay == "" {
			method.NoReplay = "the weights change address, because virtual memory management is missing or switched off"
		}
	}
	return nil
}

// Info describes the model.
func (m *PagedModel) Info() Info { return m.info }

// Footprint gives the model's sizes.
func (m *PagedModel) Footprint() Footprint {
	footprint := m.fixed
	footprint.Device, footprint.State = m.size.Load(), m.state.Load()
	return footprint
}

// move runs one change of residence.
func (m *PagedModel) move(change func() error) error {
	if err := m.life.use(); err != nil {
		return err
	}
	defer m.life.done()
	m.moving.Lock()
	defer m.moving.Unlock()
	return change()
}

// SwapIn makes the model resident, from its host copy or else from the file, and moves only what is missing. From a host
// copy it only queues the copies, and a call that follows waits for each weight as it needs it. If the weights cannot be
// read, it frees those that were there.
func (m *PagedModel) SwapIn(ctx context.Context) error {
	return m.move(func() error {
		if m.resident {
			return nil
		}
		if _, err := m.moveLoose(true); err != nil {
			return errors.Join(err, m.park())
		}
		if m.unread != nil {
			if err := fillLoose(ctx, m.source.archive, m.unread); err != nil {
				return err
			}
			m.unread = nil
			m.state.Store(0)
		}
		if err := m.weights.fill(ctx, m.source, m.host); err != nil {
			m.hold(0)
			return errors.Join(err, m.park())
		}
		m.hold(m.weights.size())
		m.calls.Lock()
		defer m.calls.Unlock()
		m.resident = true
		m.listing.resident.Store(true)
		return nil
	})
}

// Extend undoes some of a [PagedModel.Trim] on a GPU, from the host copy, and only queues the copies. bytes is a multiple
// of [Footprint.Step], and less than what is missing. If it fails, it frees the weights that were there.
func (m *PagedModel) Extend(bytes int64) error {
	return m.move(func() error {
		step := m.fixed.Step
		if m.host == nil || step == 0 || bytes <= 0 || bytes%step != 0 || m.held+bytes >= m.weights.size() {
			return fmt.Errorf("%w: cannot add %d bytes from a host copy to %d, in steps of %d", ErrArgument, bytes, m.held, step)
		}
		if err := m.weights.(*gpuRange).extend(m.host, bytes); err != nil {
			m.hold(0)
			return err
		}
		m.hold(m.held + bytes)
		return nil
	})
}

// Wait returns when the copies that SwapIn or Extend queued have ended.
func (m *PagedModel) Wait() error { return m.move(func() error { return m.weights.wait() }) }

// WaitUntil returns when all but the last bytes of those copies have ended. It holds up no other method but Close.
func (m *PagedModel) WaitUntil(bytes int64) error {
	if err := m.life.use(); err != nil {
		return err
	}
	defer m.life.done()
	if weights, ok := m.weights.(*gpuRange); ok {
		return weights.waitFor(weights.queued.Load() - max(bytes, 0))
	}
	return nil
}

// Evict waits for running calls and gives the model's device memory back. Only state is copied.
func (m *PagedModel) Evict() error { return m.Trim(0) }

// Trim is [PagedModel.Evict], but the first keep bytes of the weights stay. keep is a multiple of [Footprint.Step].
func (m *PagedModel) Trim(keep int64) error { return m.trim(keep, m.unmap) }

// trim runs unmap when no call is using the weights.
func (m *PagedModel) trim(keep int64, unmap func(keep int64) error) error {
	return m.move(func() (err error) {
		if step := m.fixed.Step; keep < 0 || keep > 0 && (step == 0 || keep%step != 0 || keep >= m.held) {
			return fmt.Errorf("%w: cannot keep %d of %d bytes, in steps of %d", ErrArgument, keep, m.held, step)
		}
		m.calls.Lock()
		defer m.calls.Unlock()
		if m.resident {
			err = m.park()
		}
		return errors.Join(err, unmap(keep))
	})
}

// park takes the state off a GPU. Any that it fails to move stays there, whole.
func (m *PagedModel) park() error {
	if !m.device.IsCUDA() || m.info.State == "" {
		return nil
	}
	bytes, err := m.moveLoose(false)
	if err == nil {
		m.state.Store(bytes)
	}
	return err
}

func (m *PagedModel) unmap(keep int64) error {
	m.resident = false
	m.listing.resident.Store(false)
	if m.held == 0 {
		return nil
	}
	defer m.hold(keep)
	return m.weights.trim(keep)
}

func (m *PagedModel) hold(bytes int64) {
	m.device.addPaged(bytes - m.held)
	m.held = bytes
}

// Close frees all of the model, its state too.
func (m *PagedModel) Close() error {
	return m.life.close(func() error {
		return errors.Join(m.dropHostCopy(), m.unmap(0), m.free(), m.weights.free())
	})
}

// enter keeps the model open and resident until held is done and leave is called.
func (m *PagedModel) enter(held *uses) error {
	if err := held.add(m.life); err != nil {
		return err
	}
	m.calls.RLock()
	if !m.resident {
		m.leave()
		return ErrNotResident
	}
	return nil
}

func (m *PagedModel) leave() { m.calls.RUnlock() }
