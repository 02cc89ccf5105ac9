package archive

import (
	"cmp"
	"slices"
)

const (
	// pieceSize is small enough to spread one tensor over every worker.
	pieceSize = 4 << 20
	// Up to smallRecord, copying a record twice costs less than a system call.
	smallRecord = 16 << 10
	// maxGap is what may be read and thrown away between two small records.
	// It spans a zip header and its padding.
	maxGap = 4 << 10
)

// A piece is a stretch of a record that one worker reads and sums.
type piece struct {
	*Placement
	start, size int64 // in the uncompressed record
	crc         uint32
	// See Note [Reading again].
	digest   uint64
	digested bool
}

// cut divides the records into pieces, in file order. A compressed record can
// only be read from its start, so it stays whole.
func cut(placements []Placement) []piece {
	sorted := make([]*Placement, len(placements))
	for i := range placements {
		sorted[i] = &placements[i]
	}
	slices.SortFunc(sorted, func(x, y *Placement) int { return cmp.Compare(x.Record.Offset, y.Record.Offset) })
	pieces := make([]piece, 0, len(sorted))
	for _, p := range sorted {
		for start := int64(0); start < p.Record.Size; {
			size := p.Record.Size - start
			if p.Record.Stored {
				size = min(size, pieceSize)
			}
			pieces = append(pieces, piece{Placement: p, start: start, size: size})
			start += size
		}
	}
	return pieces
}

// group divides pieces into tasks. A task is one piece, or a run of small
// neighbours that a single read fetches.
func group(pieces []piece) (tasks [][]piece) {
	for len(pieces) > 0 {
		n := 1
		for n < len(pieces) && adjoin(pieces[n-1], pieces[n]) && span(pieces[:n+1]) <= stepSize {
			n++
		}
		tasks, pieces = append(tasks, pieces[:n]), pieces[n:]
	}
	return tasks
}

func adjoin(x, y piece) bool {
	gap := y.Record.Offset - (x.Record.Offset + x.size)
	return x.small() && y.small() && gap >= 0 && gap <= maxGap
}

func (p piece) small() bool { return p.Record.Stored && p.Record.Size <= smallRecord }

// span returns the length of file that a run of small records covers.
func span(run []piece) int64 {
	last := run[len(run)-1]
	return last.Record.Offset + last.size - run[0].Record.Offset
}
