package diff

import (
	"fmt"

	"github.com/torchmem/torchmem/manager/report"
)

// Over says in words each way in which the second run has grown too much. It is empty if there is none.
//
// The limit, in bytes, applies to the rise of the peak, and of each stage's allocated and peak bytes. A leak that is
// new or larger passes any limit in time, so it always counts, as does newly running out of memory. Reserved and
// process bytes do not count: they move with the cache and the driver while the model stays the same.
func (d *Diff) Over(limit int64) []string {
	reasons := []string{}
	if d.outOfMemory != nil {
		reasons = append(reasons, fmt.Sprintf("it ran out of memory in %q", d.outOfMemory.Stage))
	}
	if d.Growth.Unmeasured {
		reasons = append(reasons, "it did not look for leaks, as the first run did; give it --iterations too")
	}
	if leak := d.Growth.PerCall; leak.Delta > 0 {
		reasons = append(reasons, fmt.Sprintf("it leaks %s a call, up from %s", report.Size(leak.After), report.Size(leak.Before)))
	}
	if d.Peak.Delta > limit {
		reasons = append(reasons, "the peak rose by "+report.Size(d.Peak.Delta))
	}
	var worst string
	most := max(limit, d.Peak.Delta) // a stage that rose no more than the peak did says nothing new
	for _, s := range d.Stages {
		if rise := max(s.Allocated.Delta, s.Peak.Delta); rise > most {
			most, worst = rise, fmt.Sprintf("the stage %q rose by %s", s.Name, report.Size(rise))
		}
	}
	if worst != "" {
		reasons = append(reasons, worst)
	}
	return reasons
}
