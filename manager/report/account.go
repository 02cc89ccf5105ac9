package report

import (
	"errors"
	"fmt"
	"strings"

	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

const (
	// maxEvents is the most that one call may cause. The trace's buffer grows only as far as it must.
	maxEvents = 1 << 23
	// maxKeptEvents ends [Report.Events] with the stage that passes it.
	maxKeptEvents = 1 << 18
)

// follow brings the ledger up to date.
func (r *run) follow() error {
	events := r.trace.Drain()
	if r.trace.Dropped() > 0 {
		return fmt.Errorf("one call made more than %d allocations and frees, which is too many to follow", maxEvents)
	}
	outputs := map[uint64]bool{}
	if r.outputs != nil {
		tensors, err := r.device.Tensors()
		if err != nil {
			return err
		}
		for _, tensor := range tensors {
			if tensor.Model == "" && strings.HasPrefix(tensor.Name, outputName) {
				outputs[tensor.Address] = true
			}
		}
	}
	if r.recording {
		r.report.Events = append(r.report.Events, events...)
	}
	r.ledger.replay(events, outputs)
	return nil
}

// measure ends a stage.
func (r *run) measure(s step) (err error) {
	defer r.ledger.endStage()
	if r.device == nil { // with no context, there is no GPU memory
		r.report.Stages = append(r.report.Stages, Stage{Name: s.name, Process: new(int64), Account: Account{}})
		return nil
	}
	if err := r.follow(); err != nil {
		return err
	}
	stats, statsErr := r.device.Stats()
	segments, segmentsErr := r.device.Segments()
	if err := errors.Join(statsErr, segmentsErr); err != nil {
		return err
	}
	r.stats, r.recording = stats, r.recording && len(r.report.Events) < maxKeptEvents
	if r.driver.packed.fresh {
		r.driver.packed.bytes = max(0, r.report.WeightsBytes-r.ledger.live[Weights]-stats.Paged)
	}
	r.ledger.setPaged(stats.Paged, r.driver.packed.bytes, r.report.WeightsBytes)
	inside := r.divide(segments)
	outside, process, err := r.driver.account(stats, segments, s.loads)
	if err != nil {
		return err
	}
	stage := Stage{
		Name: s.name, Allocated: stats.Allocated, Peak: stats.PeakAllocated, Reserved: stats.Reserved,
		Pinned: stats.Pinned, Process: process, Account: sum(inside, r.ledger.paged, outside),
	}
	if stage.Process != nil {
		stage.Account[Unattributed] = *stage.Process - stage.Account.Total()
	}
	r.report.Stages = append(r.report.Stages, stage)
	return r.device.ResetPeakStats()
}

// divide accounts for the allocator's segments. It leaves out blocks that were taken before the report began.
func (r *run) divide(segments []torchbind.Segment) Account {
	account := Account{}
	for _, segment := range segments {
		if segment.Pool != 0 {
			account[Graphs] += segment.Size
			continue
		}
		for _, b := range segment.Blocks {
			size := b.Size
			if !r.device.IsCUDA() && !segment.Small {
				size = max(b.Requested, sysmem.ResidentIn(b.Address, b.Size))
			}
			if !b.Live {
				returnable := returnable(segment, b, size)
				account[Cached] += returnable
				account[Fragmentation] += size - returnable
			} else if known, ok := r.ledger.blocks[b.Address]; ok {
				account[known.kind] += b.Requested
				account[Rounding] += size - b.Requested
				if known.kind == Weights && b.Size-b.Requested > r.roundest.Size-r.roundest.Requested {
					r.roundest = b
				}
			}
		}
	}
	return account
}

// returnable is how much of a free block emptyCache can give back.
func returnable(segment torchbind.Segment, free torchbind.Block, size int64) int64 {
	if len(segment.Blocks) == 1 {
		return size
	}
	if !segment.Expandable {
		return 0
	}
	page := int64(20 << 20) // libtorch maps and unmaps an expandable segment in these units
	if segment.Small {
		page = 2 << 20
	}
	start := int64(free.Address - segment.Address)
	return max(0, (start+size)/page-(start+page-1)/page) * page
}
