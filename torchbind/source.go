package torchbind

import (
	"bytes"
	"context"
	"hash/crc32"

	"github.com/torchmem/torchmem/internal/archive"
)

// A source can rebuild the contents of a paged range.
type source struct {
	archive    *archive.Archive
	placements []archive.Placement
	plan       *archive.Plan
	literals   []literal
}

// A literal is a storage that no record of the file is known to hold, such as one that __setstate__ computed.
type literal struct {
	at   int64
	data []byte
}

// newSource finds each paged part in the file. One that libtorch has already read is recognised by its size and CRC.
func newSource(file *File, parts []part) *source {
	type fingerprint struct {
		size int64
		crc  uint32
	}
	candidates := map[fingerprint][]archive.Record{}
	for _, record := range file.eager {
		key := fingerprint{record.Size, record.CRC}
		candidates[key] = append(candidates[key], record)
	}
	s := &source{archive: file.archive}
	for _, p := range parts {
		if p.offset < 0 {
			continue
		}
		record := p.unread
		if record == nil {
			// Two records with one fingerprint are nearly always equal, but only nearly.
			if found := candidates[fingerprint{int64(len(p.data)), crc32.ChecksumIEEE(p.data)}]; len(found) == 1 {
				record = &found[0]
			}
		}
		if record != nil {
			s.placements = append(s.placements, archive.Placement{Record: *record, At: p.offset})
		} else {
			s.literals = append(s.literals, literal{p.offset, bytes.Clone(p.data)})
		}
	}
	s.plan = file.archive.Plan(s.placements)
	return s
}

func (s *source) literalBytes() (size int64) {
	for _, l := range s.literals {
		size += int64(len(l.data))
	}
	return size
}

// read fills into, whose first kept bytes are as the last read left them.
func (s *source) read(ctx context.Context, into []byte, kept int64) error {
	for _, l := range s.literals {
		copy(into[l.at:], l.data)
	}
	return s.plan.Read(ctx, into, kept)
}

func (s *source) stream(ctx context.Context, sink func(at int64, chunk []byte) error) error {
	for _, l := range s.literals {
		if err := sink(l.at, l.data); err != nil {
			return err
		}
	}
	return s.archive.Stream(ctx, s.placements, sink)
}
