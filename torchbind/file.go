package torchbind

import (
	"cmp"
	"os"

	"github.com/torchmem/torchmem/internal/archive"
)

// weightAlignment matches the shim's layout of a paged range.
const weightAlignment = 512

// A File is an open TorchScript archive. Renaming or deleting its path does not affect it.
type File struct {
	archive  *archive.Archive
	deferred []archive.Record // need not be read while parsing
	eager    []archive.Record
}

// OpenFile checks that path is a TorchScript archive, and reads none of its weights.
func OpenFile(path string) (*File, error) {
	a, err := archive.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{archive: a}
	for _, record := range a.Tensors() {
		// The compiler compares constants in order to merge equal ones, so it needs their bytes.
		if a.Deferrable() && record.Stored && !record.Constant && record.Size > 0 {
			f.deferred = append(f.deferred, record)
		} else {
			f.eager = append(f.eager, record)
		}
	}
	return f, nil
}

// Path gives the path that was opened.
func (f *File) Path() string { return f.archive.Path() }

// ParseBytes is the host memory that parsing takes for weights that it must read.
func (f *File) ParseBytes() int64 { return alignedSize(f.eager) }

// Footprint estimates [Footprint.Device] without parsing.
func (f *File) Footprint(d *Device) int64 {
	return roundUp(f.rangeBytes(), cmp.Or(d.pageBytes, int64(os.Getpagesize())))
}

func (f *File) rangeBytes() int64 { return alignedSize(f.deferred) + alignedSize(f.eager) }

// Close closes the file. Models loaded from it can no longer fetch weights from it.
func (f *File) Close() error { return f.archive.Close() }

func alignedSize(records []archive.Record) (size int64) {
	for _, record := range records {
		size += roundUp(record.Size, weightAlignment)
	}
	return size
}
