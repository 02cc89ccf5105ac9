package torchbind

// #include "bridge.h"
import "C"

import (
	"slices"
	"sync"
)

// A Level is an amount of a device's memory, counted in three ways.
type Level struct {
	Allocated int64 `json:"allocated_bytes"` // as in [Stats]
	InUse     int64 `json:"in_use_bytes"`    // Allocated and paged weights
	Held      int64 `json:"held_bytes"`      // all that the allocator has reserved, graph pools too, and paged weights
}

func levelOf(allocated, reserved, paged int64) Level {
	return Level{allocated, allocated + paged, reserved + paged}
}

// Max gives the larger of each count.
func (l Level) Max(other Level) Level {
	return Level{max(l.Allocated, other.Allocated), max(l.InUse, other.InUse), max(l.Held, other.Held)}
}

// A Watch follows the peak of a device's memory. It disturbs neither other watches nor the peaks in [Stats].
type Watch struct {
	device *Device
	peak   Level
}

// watches shares the shim's one running peak: whoever takes it passes it on to all.
type watches struct {
	mu      sync.Mutex
	open    []*Watch
	scratch *C.tm_stats // spares each lap an allocation
}

// Watch starts a watch, and gives the level at which it starts. Stop it when done.
func (d *Device) Watch() (*Watch, Level, error) {
	d.watches.mu.Lock()
	defer d.watches.mu.Unlock()
	now, err := d.takePeaks(true)
	if err != nil {
		return nil, now, err
	}
	w := &Watch{d, now}
	d.watches.open = append(d.watches.open, w)
	return w, now, nil
}

// Lap gives the present level, and the peak of each count since the last lap or the start.
func (w *Watch) Lap() (now, peak Level, err error) { return w.lap(false) }

// Stop is a last [Watch.Lap]. Later ones fail with [ErrClosed].
func (w *Watch) Stop() (now, peak Level, err error) { return w.lap(true) }

func (w *Watch) lap(last bool) (now, peak Level, err error) {
	all := &w.device.watches
	all.mu.Lock()
	defer all.mu.Unlock()
	i := slices.Index(all.open, w)
	if i < 0 {
		return now, peak, ErrClosed
	}
	now, err = w.device.takePeaks(!last || len(all.open) > 1)
	peak, w.peak = w.peak, now
	if last {
		all.open = slices.Delete(all.open, i, i+1)
	}
	return now, peak, err
}

// takePeaks needs the watches' mutex.
func (d *Device) takePeaks(goOn bool) (now Level, err error) {
	if d.watches.scratch == nil {
		d.watches.scratch = new(C.tm_stats)
	}
	c, paged := d.watches.scratch, d.paged.Load()
	if err := check(C.tm_peaks_take(d.index, cBool(goOn), c)); err != nil {
		return now, err
	}
	for _, w := range d.watches.open {
		w.peak = w.peak.Max(levelOf(int64(c.peak_allocated), int64(c.peak_reserved), paged))
	}
	return levelOf(int64(c.allocated), int64(c.reserved), paged), nil
}

// addPaged first settles the peaks, which must be added to the weights that were resident at the time.
func (d *Device) addPaged(bytes int64) {
	d.watches.mu.Lock()
	defer d.watches.mu.Unlock()
	if len(d.watches.open) > 0 {
		_, _ = d.takePeaks(true) // a failure shows at the next lap
	}
	d.paged.Add(bytes)
}
