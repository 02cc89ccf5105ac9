package report

import (
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// SiteOf describes who made an allocation. A result counts as an activation, because an event cannot tell them apart.
func SiteOf(event torchbind.Event) Site { return originOf(event).describe(event.Requested, 1) }

// recordHeld starts [Report.Events] with what a device in use already holds, so that a replay finds each block's segment.
func (r *run) recordHeld() error {
	segments, err := r.device.Segments()
	now := time.Now()
	for _, s := range segments {
		event := torchbind.Event{Kind: torchbind.EventSegmentAlloc, Address: s.Address, Bytes: s.Size, Time: now, Stream: s.Stream, Pool: s.Pool}
		r.report.Events = append(r.report.Events, event)
		for _, b := range s.Blocks {
			event.Kind, event.Address, event.Requested, event.Bytes = torchbind.EventAlloc, b.Address, b.Requested, b.Requested
			if r.device.IsCUDA() {
				event.Bytes = b.Size
			}
			if b.Live {
				r.report.Events = append(r.report.Events, event)
			}
		}
	}
	return err
}
