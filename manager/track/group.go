package track

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// A Group is the tensors of one shape and dtype that came, or went, between two marks.
type Group struct {
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	Count int    `json:"count"`
	// Bytes is the storage that came or went with them. One that several tensors share counts once, and not at all while
	// another tensor keeps it.
	Bytes int64    `json:"bytes"`
	Names []string `json:"names"` // of those that have one; a weight's starts with its model's file name and a colon
}

func storageBytes(tensors []torchbind.TensorInfo) (total int64) {
	sizes := map[uint64]int64{}
	for _, tensor := range tensors {
		sizes[tensor.Storage] = max(sizes[tensor.Storage], tensor.StorageBytes)
	}
	for _, size := range sizes {
		total += size
	}
	return total
}

// missingFrom groups the tensors that others lacks.
func missingFrom(others, tensors []torchbind.TensorInfo) []Group {
	// A storage's identity can be reused once it is freed, so only a tensor in both lists shows that it has stayed.
	ids, counted := map[uint64]bool{}, map[uint64]bool{}
	for _, other := range others {
		ids[other.ID] = true
	}
	for _, tensor := range tensors {
		if ids[tensor.ID] {
			counted[tensor.Storage] = true
		}
	}
	groups, index := []Group{}, map[string]int{}
	for _, tensor := range tensors {
		if ids[tensor.ID] {
			continue
		}
		key := fmt.Sprint(tensor.DType, tensor.Shape)
		if _, known := index[key]; !known {
			index[key] = len(groups)
			groups = append(groups, Group{DType: tensor.DType, Shape: tensor.Shape, Names: []string{}})
		}
		group := &groups[index[key]]
		group.Count++
		if !counted[tensor.Storage] {
			group.Bytes += tensor.StorageBytes
			counted[tensor.Storage] = true
		}
		if tensor.Model != "" {
			group.Names = append(group.Names, filepath.Base(tensor.Model)+":"+tensor.Name)
		} else if tensor.Name != "" {
			group.Names = append(group.Names, tensor.Name)
		}
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return groups
}
