// Package track tells which lines of a Go program take a device's memory.
//
// [Tracker.Track] marks a line: it records the totals, the peak since the last mark, and the tensors gained and lost.
// [Tracker.Stage] follows the peak of a named stretch of code, and is cheap enough for each request of a server.
//
// The figures cover all that the process does on the device, a manager's calls included. A nil *Tracker is off: its
// methods, and those of its stages, do nothing. All are safe for concurrent use.
package track

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// MaxMarks is how many of the latest marks a tracker keeps.
const MaxMarks = 10000

// A Tracker follows one device.
type Tracker struct {
	device *torchbind.Device

	marking sync.Mutex // held through a mark, which may wait for a model's calls; stages do not take it
	watch   *torchbind.Watch
	tensors []torchbind.TensorInfo // at the last mark

	mu      sync.Mutex
	marks   []Mark
	dropped int
	root    node
	running map[*Stage]struct{}
	closed  bool
	err     error
}

// A Mark is the memory at one call of [Tracker.Track].
type Mark struct {
	Label    string    `json:"label,omitempty"`
	File     string    `json:"file"`
	Line     int       `json:"line"`
	Function string    `json:"function"`
	Time     time.Time `json:"time"`

	Now  torchbind.Level `json:"now"`
	Peak torchbind.Level `json:"peak"` // since the last mark
	// TensorBytes is the size of the storages that [torchbind.Device.Tensors] lists, before any rounding.
	TensorBytes int64 `json:"tensor_bytes"`
	GraphPools  int64 `json:"graph_pool_bytes"` // the part of Now.Held in which replays keep their activations
	Pinned      int64 `json:"pinned_bytes"`     // host memory

	Gained []Group `json:"gained"` // since the last mark, largest first
	Lost   []Group `json:"lost"`
}

// New starts a tracker. Tensors that exist already are not gained at its first mark. Close it when done.
func New(device *torchbind.Device) (*Tracker, error) {
	if device == nil {
		return nil, errors.New("track: the device is nil")
	}
	tensors, err := device.Tensors()
	if err != nil {
		return nil, err
	}
	watch, _, err := device.Watch()
	if err != nil {
		return nil, err
	}
	return &Tracker{device: device, watch: watch, tensors: tensors, running: map[*Stage]struct{}{}}, nil
}

// Track marks the caller's line, under an optional label. If the device cannot be read it gives a zero Mark, and
// [Tracker.Close] gives the error.
func (t *Tracker) Track(label ...string) Mark {
	if t == nil {
		return Mark{}
	}
	var caller [1]uintptr
	frame, _ := runtime.CallersFrames(caller[:runtime.Callers(2, caller[:])]).Next()
	mark := Mark{Label: strings.Join(label, " "), File: frame.File, Line: frame.Line, Function: frame.Function}

	t.marking.Lock()
	defer t.marking.Unlock()
	err := t.measure(&mark)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.fail(err)
		return Mark{}
	}
	if t.marks = append(t.marks, mark); len(t.marks) > MaxMarks {
		t.marks[0] = Mark{}
		t.marks, t.dropped = t.marks[1:], t.dropped+1
	}
	return mark
}

func (t *Tracker) measure(mark *Mark) error {
	tensors, err := t.device.Tensors()
	if err != nil {
		return err
	}
	stats, err := t.device.Stats()
	if err != nil {
		return err
	}
	if mark.Now, mark.Peak, err = t.watch.Lap(); err != nil {
		return err
	}
	mark.Time, mark.GraphPools, mark.Pinned = time.Now(), stats.GraphPools, stats.Pinned
	mark.TensorBytes = storageBytes(tensors)
	mark.Gained, mark.Lost = missingFrom(t.tensors, tensors), missingFrom(tensors, t.tensors)
	t.tensors = tensors
	return nil
}

// fail keeps the first error. t.mu is held.
func (t *Tracker) fail(err error) {
	if !t.closed {
		t.err = cmp.Or(t.err, err)
	}
}

// Report gives what has been recorded. It works after Close too.
func (t *Tracker) Report() Report {
	if t == nil {
		return Report{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return Report{Version, t.device.String(), slices.Clone(t.marks), t.dropped, t.root.summaries()}
}

// Close ends the stages that are still running, turns the tracker off, and gives the first error that it met.
func (t *Tracker) Close() error {
	if t == nil {
		return nil
	}
	t.marking.Lock()
	defer t.marking.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	for stage := range t.running {
		stage.end()
	}
	_, _, err := t.watch.Stop()
	t.fail(err)
	t.closed = true
	return t.err
}
