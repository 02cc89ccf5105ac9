package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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
}

var lastID atomic.Uint64

// Tensors lists the open DeviceTensors, oldest first, and then the weights and state of open Models and resident
// PagedModels.
func (d *Device) Tensors() ([]TensorInfo, error) {
	d.inventory.mu.Lock()
	defer d.inventory.mu.Unlock()
	return slices.SortedFunc(maps.Values(d.inventory.tensors), func(a, b TensorInfo) int { return cmp.Compare(a.ID, b.ID) }), nil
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
