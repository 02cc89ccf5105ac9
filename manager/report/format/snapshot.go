package format

import (
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

// ErrNoEvents means that a report cannot give a snapshot.
var ErrNoEvents = errors.New("a snapshot needs the allocator's events, which a saved report lacks; give --snapshot to `torchmem report`")

// Snapshot writes the pickle that torch.cuda.memory._dump_snapshot would have written at the peak, or when memory ran
// out: the segments and blocks of that moment, and the events that led to it. The CPU appears as device 0.
func Snapshot(w io.Writer, r *report.Report) error {
	if len(r.Events) == 0 {
		return ErrNoEvents
	}
	events := untilWorst(r.Events, r.OutOfMemory != nil)
	s := snapshotter{heap: replay(events), stacks: map[origin]*list{}}
	if device, err := strconv.ParseUint(strings.TrimPrefix(r.Device, "cuda:"), 10, 8); err == nil {
		s.device = device
	}
	traces := make(list, s.device+1)
	for i := range traces {
		traces[i] = list{}
	}
	traces[s.device] = s.trace(events)
	_, err := w.Write(pickle(dict{"segments", s.segments(), "device_traces", traces}))
	return err
}

// untilWorst cuts the events after the last time that the most was allocated, or after the last refusal of a run
// that failed. Like the report, it passes over a higher peak while the weights were loading.
func untilWorst(events []torchbind.Event, failed bool) []torchbind.Event {
	var allocated, most int64
	var peak, refusal int
	for i, e := range events {
		switch {
		case e.Kind == torchbind.EventAlloc:
			if allocated += e.Bytes; allocated >= most || e.Purpose == torchbind.PurposeWeights {
				most, peak = allocated, i+1
			}
		case e.Kind == torchbind.EventFree:
			allocated -= e.Bytes
		case e.Kind == torchbind.EventOutOfMemory && failed:
			refusal = i + 1
		}
	}
	return events[:cmp.Or(refusal, peak)]
}

type snapshotter struct {
	*heap
	device uint64
	stacks map[origin]*list
}

func (s *snapshotter) frames(e torchbind.Event) *list {
	key := origin{e.Site, e.Purpose}
	if s.stacks[key] == nil {
		frames := list{}
		if key != (origin{}) {
			for _, f := range stack(report.SiteOf(e)) {
				frames = append(frames, dict{"filename", f.File, "line", int64(f.Line), "name", f.Function})
			}
		}
		s.stacks[key] = &frames
	}
	return s.stacks[key]
}

func (s *snapshotter) trace(events []torchbind.Event) (entries list) {
	actions := map[torchbind.EventKind][]string{
		torchbind.EventAlloc: {"alloc"}, torchbind.EventFree: {"free_requested", "free_completed"},
		torchbind.EventSegmentAlloc: {"segment_alloc"}, torchbind.EventSegmentFree: {"segment_free"},
		torchbind.EventOutOfMemory: {"oom"},
	}
	if s.expandable {
		actions[torchbind.EventSegmentAlloc], actions[torchbind.EventSegmentFree] = []string{"segment_map"}, []string{"segment_unmap"}
	}
	for _, e := range events {
		for _, action := range actions[e.Kind] {
			where := dict{"addr", e.Address}
			if e.Kind == torchbind.EventOutOfMemory {
				where = dict{"device_free", int64(0)} // readers need the key, and the event does not say
			}
			entries = append(entries, append(where, "action", action, "size", cmp.Or(e.Requested, e.Bytes),
				"stream", e.Stream, "time_us", e.Time.UnixMicro(), "frames", s.frames(e)))
		}
	}
	return entries
}

// smallSegment is the size of the segments from which PyTorch serves requests of up to 1 MiB.
const smallSegment = 2 << 20

func (s *snapshotter) segments() (segments list) {
	live := s.blocks()
	for _, span := range s.spans {
		var blocks list
		var allocated, requested int64
		at := span.start
		add := func(end uint64, state string, e torchbind.Event) {
			if end > at {
				blocks = append(blocks, dict{
					"address", at, "size", end - at, "requested_size", e.Requested, "state", state, "frames", s.frames(e),
				})
				at = end
			}
		}
		for _, e := range live[span] {
			add(e.Address, "inactive", torchbind.Event{})
			add(spanOf(e).end, "active_allocated", e)
			allocated, requested = allocated+e.Bytes, requested+e.Requested
		}
		add(span.end, "inactive", torchbind.Event{})
		size, kind := span.end-span.start, "large"
		if size <= smallSegment {
			kind = "small"
		}
		segments = append(segments, dict{
			"device", s.device, "address", span.start, "total_size", size, "stream", span.stream, "segment_type", kind,
			"allocated_size", allocated, "active_size", allocated, "requested_size", requested, "blocks", blocks,
		})
	}
	return segments
}
