package format

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/torchmem/torchmem/internal/stacks"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

// Pprof writes a profile for `go tool pprof`. Its inuse_space and inuse_objects were alive at the peak. Its alloc_space
// and alloc_objects count every one of [report.Report.Events], and are left out for a saved report, which lacks the events.
//
// From the root, a stack has the modules, the Python lines and the operator.
func Pprof(w io.Writer, r *report.Report) error {
	p := stacks.New(filepath.Base(r.Model), fmt.Sprintf("%s on %s, at its peak in %q", r.Model, r.Device, r.PeakStage))
	if len(r.Events) > 0 {
		addSites(p, "alloc", allocations(r.Events))
	}
	addSites(p, "inuse", r.AtPeak())
	for _, sample := range p.Sample {
		sample.Value = append(sample.Value, make([]int64, len(p.SampleType)-len(sample.Value))...)
	}
	return p.Write(w)
}

// allocations sums the events by site.
func allocations(events []torchbind.Event) (sites []report.Site) {
	index := map[origin]int{}
	for _, e := range events {
		if e.Kind != torchbind.EventAlloc {
			continue
		}
		key := origin{e.Site, e.Purpose}
		if _, seen := index[key]; !seen {
			index[key] = len(sites)
			sites = append(sites, report.SiteOf(e))
			continue
		}
		sites[index[key]].Bytes += e.Requested
		sites[index[key]].Blocks++
	}
	return sites
}

// addSites makes a pair of sample types, and a sample of them for each site.
func addSites(p *stacks.Profile, prefix string, sites []report.Site) {
	earlier := make([]int64, len(p.SampleType))
	p.SampleType = append(p.SampleType,
		&profile.ValueType{Type: prefix + "_objects", Unit: "count"}, &profile.ValueType{Type: prefix + "_space", Unit: "bytes"})
	for _, site := range sites {
		var frames []stacks.Frame
		for _, frame := range stack(site) {
			frames = append(frames, stacks.Frame{Function: frame.Function, File: frame.File, Line: frame.Line})
		}
		labels := map[string][]string{"kind": {cmp.Or(string(site.Kind), "other")}}
		p.Add(frames, labels, slices.Concat(earlier, []int64{int64(site.Blocks), site.Bytes})...)
	}
}
