// Package diff compares two memory reports, and says whether the second has grown past a limit.
package diff

import (
	"fmt"

	"github.com/torchmem/torchmem/manager/report"
)

// Version is that of the JSON of a [Diff].
const Version = 1

// A Diff is the result of [Compare].
type Diff struct {
	Version int `json:"version"`
	// Notes name the ways in which the two runs were not alike.
	Notes   []string `json:"notes"`
	Weights Change   `json:"weights"`
	Peak    Change   `json:"peak"`
	Stages  []Stage  `json:"stages"` // those that both runs have, in the second's order
	// PeakSites are those that changed, the largest change first.
	PeakSites []Site `json:"peak_sites"`
	Growth    Growth `json:"growth"`

	outOfMemory *report.OutOfMemory // the second run's, if the first did not run out
}

// A Change is one figure in both runs.
type Change struct {
	Before int64 `json:"before_bytes"`
	After  int64 `json:"after_bytes"`
	Delta  int64 `json:"change_bytes"`
}

func change(before, after int64) Change { return Change{before, after, after - before} }

// Distance gives how far the figure moved, up or down.
func (c Change) Distance() int64 { return max(c.Delta, -c.Delta) }

// A Stage compares the two stages of one name.
type Stage struct {
	Name      string  `json:"name"`
	Allocated Change  `json:"allocated"`
	Peak      Change  `json:"peak"`
	Reserved  Change  `json:"reserved"`
	Process   *Change `json:"process"` // nil unless both runs know it
	Pinned    Change  `json:"pinned_host"`
	// Account has the rows that changed.
	Account map[report.Kind]Change `json:"account"`
}

// Growth compares the leaks. A first run that did not measure growth counts as having none.
type Growth struct {
	PerCall Change `json:"per_call"`
	Sites   []Site `json:"sites"`
	// Unmeasured means that only the first run measured growth, so there is nothing to compare.
	Unmeasured bool `json:"unmeasured,omitempty"`
}

// Compare gives the changes from one run to another.
func Compare(before, after *report.Report) *Diff {
	d := &Diff{
		Version: Version, Notes: []string{}, Stages: []Stage{},
		Weights:   change(before.WeightsBytes, after.WeightsBytes),
		Peak:      change(before.PeakBytes, after.PeakBytes),
		PeakSites: compareSites(before.AtPeak(), after.AtPeak()),
		Growth: Growth{
			PerCall: change(before.Growth.BytesPerCall, after.Growth.BytesPerCall),
			Sites:   compareSites(before.Growth.Sites, after.Growth.Sites),
		},
	}
	d.Growth.Unmeasured = before.Growth.Iterations > 0 && after.Growth.Iterations == 0
	if d.Growth.Unmeasured {
		d.Growth.PerCall, d.Growth.Sites = Change{}, []Site{}
	}
	if before.OutOfMemory == nil {
		d.outOfMemory = after.OutOfMemory
	}
	was, is := conditions(before), conditions(after)
	for i := range was {
		if was[i] != is[i] {
			d.Notes = append(d.Notes, fmt.Sprintf("The first run %s; the second %s.", was[i], is[i]))
		}
	}

	pairs, removed, added := match(before.Stages, after.Stages, func(s report.Stage) string { return s.Name })
	for _, pair := range pairs {
		d.Stages = append(d.Stages, compareStage(pair[0], pair[1]))
	}
	d.noteStages("first", removed)
	d.noteStages("second", added)
	return d
}

// conditions describes what a fair comparison holds constant.
func conditions(r *report.Report) []string {
	path, growth, end := "took the plain path", "did not measure growth", "did not run out of memory"
	if r.Managed {
		path = "took the managed path"
	}
	if r.Growth.Iterations > 0 {
		growth = fmt.Sprintf("measured growth over %d calls", r.Growth.Iterations)
	}
	if r.OutOfMemory != nil {
		end = fmt.Sprintf("ran out of memory in %q", r.OutOfMemory.Stage)
	}
	return []string{fmt.Sprintf("was on %s (%s)", r.Device, r.Product), "used libtorch " + r.Libtorch, path, growth, end}
}

func (d *Diff) noteStages(run string, stages []report.Stage) {
	switch len(stages) {
	case 0:
	case 1:
		d.Notes = append(d.Notes, fmt.Sprintf("Only the %s run has the stage %q.", run, stages[0].Name))
	default:
		d.Notes = append(d.Notes, fmt.Sprintf("Only the %s run has %d of its stages, from %q to %q.",
			run, len(stages), stages[0].Name, stages[len(stages)-1].Name))
	}
}

func compareStage(a, b report.Stage) Stage {
	s := Stage{
		Name: b.Name, Allocated: change(a.Allocated, b.Allocated), Peak: change(a.Peak, b.Peak),
		Reserved: change(a.Reserved, b.Reserved), Pinned: change(a.Pinned, b.Pinned), Account: map[report.Kind]Change{},
	}
	if a.Process != nil && b.Process != nil {
		s.Process = new(change(*a.Process, *b.Process))
	}
	for _, account := range []report.Account{a.Account, b.Account} {
		for kind := range account {
			if c := change(a.Account[kind], b.Account[kind]); c.Delta != 0 {
				s.Account[kind] = c
			}
		}
	}
	return s
}

// match pairs items that have one key, the first with the first, and gives those left over on each side.
func match[T any, K comparable](before, after []T, key func(T) K) (pairs [][2]T, removed, added []T) {
	waiting, paired := map[K][]int{}, make([]bool, len(before))
	for i, item := range before {
		waiting[key(item)] = append(waiting[key(item)], i)
	}
	for _, item := range after {
		queue := waiting[key(item)]
		if len(queue) == 0 {
			added = append(added, item)
			continue
		}
		pairs = append(pairs, [2]T{before[queue[0]], item})
		paired[queue[0]], waiting[key(item)] = true, queue[1:]
	}
	for i, item := range before {
		if !paired[i] {
			removed = append(removed, item)
		}
	}
	return pairs, removed, added
}
