package report

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/torchbind"
)

// batchOf gives the first dimension of the first tensor that has one.
func batchOf(arguments []any) (batch int, err error) {
	_, _ = mapTensors(arguments, func(t *torchbind.Tensor) (any, error) {
		if shape := t.Shape(); batch == 0 && len(shape) > 0 {
			batch = shape[0]
		}
		return t, nil
	})
	if batch == 0 {
		return 0, errors.New("no input has a batch dimension")
	}
	return batch, nil
}

// callAt makes one call with the batch's rows repeated or cut to a new number, and keeps nothing.
func (r *run) callAt(ctx context.Context, rows int) error {
	batch, err := batchOf(r.arguments)
	if err != nil {
		return err
	}
	arguments, _ := mapTensors(r.arguments, func(t *torchbind.Tensor) (any, error) {
		shape := t.Shape()
		if len(shape) == 0 || shape[0] != batch {
			return t, nil
		}
		data := bytes.Repeat(t.Bytes(), (rows+batch-1)/batch)[:len(t.Bytes())/batch*rows]
		return torchbind.FromBytes(t.DType(), data, append([]int{rows}, shape[1:]...)...), nil
	})
	inputs, err := r.subject.place(ctx, arguments)
	defer closeInputs(inputs)
	defer r.freeOutputs()
	if err == nil {
		err = r.call(ctx, inputs)
	}
	if err != nil {
		return fmt.Errorf("at batch %d: %w", rows, err)
	}
	return nil
}
