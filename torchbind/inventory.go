package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"weak"
)

// A TensorInfo describes a live tensor.
type TensorInfo struct {
	ID    uint64 `json:"-"`               // tells it from every other, also from a later one in the same memory
	Name  string `json:"name"`            // a weight's as in Python, or what [DeviceTensor.SetName] gave
	Model string `json:"model,omitempty"` // the file of the model that holds it; empty for a [DeviceTensor]
	DType string `json:"dtype"`           // "packed" for weights whose form is hidden
	Shape []int  `json:"shape"`
	// Storage is equal for live tensors that share memory. Count StorageBytes once for each.
	Storage      uint64 `json:"storage"`
	StorageBytes int64  `json:"storage_bytes"`
	// Address is that of the storage's [Block]. It is 0 for paged and packed weights.
	Address uint64 `json:"address"`
	Paged   bool   `json:"paged"` // it lies outside the allocator
}

// An inventory knows what Go holds on a device. It keeps nothing alive, so leaks are still reported.
type inventory struct {
	mu      sync.Mutex
	tensors map[uint64]TensorInfo
	models  []*listing
}

var lastID atomic.Uint64

// Tensors lists the open DeviceTensors, oldest first, and then the weights and state of open Models and resident
// PagedModels. It waits for a model's running calls the first time that it lists it, and each time if it has state.
// Gradients, optimiser state and what autograd has saved are out of Go's reach, and show only in [Stats] and a [Trace].
func (d *Device) Tensors() ([]TensorInfo, error) {
	d.inventory.mu.Lock()
	all, models := slices.Collect(maps.Values(d.inventory.tensors)), slices.Clone(d.inventory.models)
	d.inventory.mu.Unlock()
	slices.SortFunc(all, func(a, b TensorInfo) int { return cmp.Compare(a.ID, b.ID) })
	for _, model := range models {
		weights, err := model.current()
		if err != nil && !errors.Is(err, ErrClosed) {
			return nil, err
		}
		all = append(all, weights...)
	}
	for i := range all {
		all[i].Shape = slices.Clone(all[i].Shape)
	}
	return all, nil
}

// A listing is a model's entry in the inventory.
type listing struct {
	id       uint64
	path     string
	onGPU    bool
	info     Info
	rows     func() ([]any, error) // what tm_model_inspect gives
	resident atomic.Bool
	fixed    atomic.Pointer[[]TensorInfo] // the tensors of a model without state, once they are known
}

func enlist[M any](model *M, p *program, path string, rows func(*M) ([]any, error)) {
	pointer := weak.Make(model)
	p.listing = &listing{id: lastID.Add(1), path: path, onGPU: p.device.IsCUDA(), info: p.info}
	p.listing.rows = func() ([]any, error) {
		if model := pointer.Value(); model != nil {
			return rows(model)
		}
		return nil, ErrClosed
	}
	p.device.inventory.mu.Lock()
	defer p.device.inventory.mu.Unlock()
	p.device.inventory.models = append(p.device.inventory.models, p.listing)
}

func (v *inventory) delist(l *listing) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.models = slices.DeleteFunc(v.models, func(other *listing) bool { return other == l })
}

func (l *listing) current() ([]TensorInfo, error) {
	if !l.resident.Load() {
		return nil, nil
	}
	if fixed := l.fixed.Load(); fixed != nil {
		return *fixed, nil
	}
	rows, err := l.rows()
	if err != nil {
		return nil, err
	}
	tensors := l.parse(rows)
	if l.info.State == "" {
		l.fixed.Store(&tensors)
	}
	return tensors, nil
}

var idSeed = maphash.MakeSeed()

func (l *listing) parse(rows []any) (tensors []TensorInfo) {
	type identity struct {
		model, storage, address uint64
		name                    string
	}
	sizes := map[uint64]int64{}
	for i, w := range parseWeights(rows, l.info.WeightsBytes) {
		// Packed weights are known only by their total, so they pass for one storage.
		info := TensorInfo{Name: w.Name, Model: l.path, DType: string(WeightPacked), Shape: []int{}, Storage: l.id, Paged: w.Paged}
		onGPU := false
		if row := rows[i].(Tuple); w.Kind != WeightPacked {
			info.DType, info.Storage, onGPU = w.DType, uint64(row[9].(int64)), row[11].(bool)
			if !w.Paged {
				info.Address = uint64(row[10].(int64))
			}
		}
		if onGPU != l.onGPU {
			continue // shape constants and packed weights stay on the host
		}
		for _, size := range w.Shape {
			info.Shape = append(info.Shape, int(size))
		}
		sizes[info.Storage] += w.Bytes
		info.StorageBytes = sizes[info.Storage]
		info.ID = maphash.Comparable(idSeed, identity{l.id, info.Storage, info.Address, w.Name})
		tensors = append(tensors, info)
	}
	return tensors
}

func (d *Device) newTensor(handle *C.tm_tensor, dtype DType, shape []int) *DeviceTensor {
	var storage struct {
		id, address C.uint64_t
		bytes       C.int64_t
	}
	_ = check(C.tm_tensor_storage(handle, &storage.id, &storage.address, &storage.bytes)) // a handle's tensor is dense
	info := TensorInfo{
		ID: lastID.Add(1), DType: dtype.String(), Shape: slices.Clone(shape),
		Storage: uint64(storage.id), StorageBytes: int64(storage.bytes), Address: uint64(storage.address),
	}
	d.inventory.mu.Lock()
	defer d.inventory.mu.Unlock()
	if d.inventory.tensors == nil {
		d.inventory.tensors = map[uint64]TensorInfo{}
	}
	d.inventory.tensors[info.ID] = info
	return &DeviceTensor{newLifetime("device tensor"), d, handle, dtype, shape, info.ID}
}

func (v *inventory) rename(id uint64, name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if info, open := v.tensors[id]; open {
		info.Name = name
		v.tensors[id] = info
	}
}

func (v *inventory) remove(id uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.tensors, id)
}
