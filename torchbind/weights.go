package torchbind

// #include "bridge.h"
import "C"

import "context"

// A WeightKind says how a model holds a tensor.
type WeightKind string

// The kinds of weight.
const (
	WeightParameter WeightKind = "parameter"
	WeightBuffer    WeightKind = "buffer"
	WeightAttribute WeightKind = "attribute" // neither a parameter nor a buffer
	WeightContained WeightKind = "container" // inside a list, tuple, dict or object
	WeightConstant  WeightKind = "constant"  // part of the code, as all weights of a frozen model are
	WeightPacked    WeightKind = "packed"    // quantised, sparse, or inside a C++ object
)

var weightKinds = [...]WeightKind{
	C.TM_PARAMETER: WeightParameter, C.TM_BUFFER: WeightBuffer, C.TM_ATTRIBUTE: WeightAttribute,
	C.TM_CONTAINED: WeightContained, C.TM_CONSTANT: WeightConstant, C.TM_PACKED: WeightPacked,
}

// A Weight is one of a model's tensors, under one of its names.
type Weight struct {
	Name   string     `json:"name"`   // as in Python: "encoder.0.bias", `tables["x"]`; constants are "CONSTANTS.c0" and so on
	Module string     `json:"module"` // the name of the module that holds it; empty for the root and for constants
	Kind   WeightKind `json:"kind"`
	DType  string     `json:"dtype,omitempty"` // empty if it is packed
	Shape  []int64    `json:"shape"`
	// Storage is equal for tensors that share memory. It is -1 if the weight is packed.
	Storage int `json:"storage"`
	// Bytes is the size of the storage for the first tensor on it, and 0 for the rest. Packed weights are known only by
	// their total, which the first of them carries. So Bytes adds up to [Info.WeightsBytes], until a call replaces state.
	Bytes int64 `json:"bytes"`
	// Writable means that a call may overwrite or replace it.
	Writable bool `json:"writable"`
	// Paged means that eviction drops it and a swap-in brings it back. It is false for all weights of a [Model].
	Paged bool `json:"paged"`
}

// Weights lists the model's tensors, attributes first, once a running call has ended.
func (m *Model) Weights(ctx context.Context) ([]Weight, error) {
	rows, err := m.weightRows(ctx)
	return parseWeights(rows, m.info.WeightsBytes), err
}

func (m *Model) weightRows(ctx context.Context) ([]any, error) {
	arguments, err := NewArguments()
	if err != nil {
		return nil, err
	}
	j := &job{arguments: arguments, run: func(j *job) (*C.tm_result, error) {
		j.release()
		return m.inspect()
	}}
	if err := j.held.add(m.life); err != nil {
		return nil, err
	}
	rows, err := m.lane.run(ctx, j) // calls run on this lane, so none changes the attributes meanwhile
	if err != nil {
		return nil, err
	}
	return rows.([]any), nil
}

// Weights lists the model's tensors, attributes first, once running calls have ended. It reads none of them, so the
// model may be evicted. On a GPU, the parameters of an RNN share one storage, as cuDNN wants.
func (m *PagedModel) Weights() ([]Weight, error) {
	rows, err := m.weightRows()
	return parseWeights(rows, m.info.WeightsBytes), err
}

func (m *PagedModel) weightRows() (rows []any, err error) {
	err = m.move(func() error {
		m.calls.Lock()
		defer m.calls.Unlock()
		result, err := m.inspect()
		if err != nil {
			return err
		}
		value, err := m.device.takeResult(result)
		rows, _ = value.([]any)
		return err
	})
	return rows, err
}

func (p *program) inspect() (*C.tm_result, error) {
	var result *C.tm_result
	err := check(C.tm_model_inspect(p.handle, &result))
	return result, err
}

// parseWeights reads what tm_model_inspect gives.
func parseWeights(rows []any, total int64) []Weight {
	weights := make([]Weight, len(rows))
	storages, firstPacked := 0, -1
	for i, item := range rows {
		row, w := item.(Tuple), &weights[i]
		*w = Weight{Name: row[0].(string), Module: row[1].(string), Kind: weightKinds[row[2].(int64)], Storage: -1}
		if w.Kind == WeightPacked {
			if firstPacked < 0 {
				firstPacked = i
			}
			continue
		}
		w.DType, w.Shape = DType(row[3].(int64)).String(), []int64{}
		for _, size := range row[4].([]any) {
			w.Shape = append(w.Shape, size.(int64))
		}
		w.Storage, w.Writable, w.Paged = int(row[5].(int64)), row[7].(bool), row[8].(bool)
		if w.Storage == storages {
			w.Bytes = row[6].(int64)
			storages, total = storages+1, total-w.Bytes
		}
	}
	if firstPacked >= 0 {
		weights[firstPacked].Bytes = max(0, total)
	}
	return weights
}
