package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"slices"
)

// A Segment is memory that the allocator has from the driver or the kernel. Their sizes add up to [Stats.Reserved].
type Segment struct {
	Address    uint64  `json:"address"`
	Size       int64   `json:"size"`
	Stream     uint64  `json:"stream"`
	Pool       uint64  `json:"pool"`  // 0 unless it belongs to captured graphs
	Small      bool    `json:"small"` // it serves only small requests
	Expandable bool    `json:"expandable"`
	Blocks     []Block `json:"blocks"` // they fill it, in order; on the CPU there is one
}

// A Block is a piece of a [Segment]. [Stats.Allocated] is the sum over live blocks of Size on a GPU, as in PyTorch, and
// of Requested on the CPU.
type Block struct {
	Address   uint64 `json:"address"` // as in an [Event]
	Size      int64  `json:"size"`
	Requested int64  `json:"requested"` // 0 unless it is live
	Live      bool   `json:"live"`      // else it is cached
}

// Segments lists what the allocator holds, by address.
func (d *Device) Segments() ([]Segment, error) {
	var result *C.tm_result
	if err := check(C.tm_segments(d.index, &result)); err != nil {
		return nil, err
	}
	rows, err := d.takeResult(result)
	if err != nil {
		return nil, err
	}
	var segments []Segment
	for _, item := range rows.([]any) {
		row := item.(Tuple)
		s := Segment{
			Address: uint64(row[0].(int64)), Size: row[1].(int64), Stream: uint64(row[2].(int64)),
			Pool: uint64(row[3].(int64)), Small: row[4].(bool), Expandable: row[5].(bool),
		}
		at := s.Address
		for _, item := range row[6].([]any) {
			block := item.(Tuple)
			s.Blocks = append(s.Blocks, Block{at, block[0].(int64), block[1].(int64), block[2].(bool)})
			at += uint64(block[0].(int64))
		}
		segments = append(segments, s)
	}
	slices.SortFunc(segments, func(a, b Segment) int { return cmp.Compare(a.Address, b.Address) })
	return segments, nil
}
