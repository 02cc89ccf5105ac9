package format

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

// Pprof writes a profile for `go tool pprof`. Its inuse_space and inuse_objects were alive at the peak. Its alloc_space
// and alloc_objects count every one of [report.Report.Events], and are left out for a saved report, which lacks the events.
//
// From the root, a stack has the modules, the Python lines and the operator.
func Pprof(w io.Writer, r *report.Report) error {
	b := profileBuilder{locations: map[report.Frame]*profile.Location{}, functions: map[report.Frame]*profile.Function{}}
	b.DefaultSampleType = "inuse_space"
	b.Comments = []string{fmt.Sprintf("%s on %s, at its peak in %q", r.Model, r.Device, r.PeakStage)}
	// Saying that all is known stops pprof from looking for a binary.
	b.Mapping = []*profile.Mapping{{
		ID: 1, File: filepath.Base(r.Model), HasFunctions: true, HasFilenames: true, HasLineNumbers: true,
	}}
	if len(r.Events) > 0 {
		b.add("alloc", allocations(r.Events))
	}
	b.add("inuse", r.AtPeak())
	for _, sample := range b.Sample {
		sample.Value = append(sample.Value, make([]int64, len(b.SampleType)-len(sample.Value))...)
	}
	return b.Write(w)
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

type profileBuilder struct {
	profile.Profile
	locations map[report.Frame]*profile.Location
	functions map[report.Frame]*profile.Function // keyed without a line
}

// add makes a pair of sample types, and a sample of them for each site.
func (b *profileBuilder) add(prefix string, sites []report.Site) {
	earlier := make([]int64, len(b.SampleType))
	b.SampleType = append(b.SampleType,
		&profile.ValueType{Type: prefix + "_objects", Unit: "count"}, &profile.ValueType{Type: prefix + "_space", Unit: "bytes"})
	for _, site := range sites {
		sample := &profile.Sample{
			Value: slices.Concat(earlier, []int64{int64(site.Blocks), site.Bytes}),
			Label: map[string][]string{"kind": {cmp.Or(string(site.Kind), "other")}},
		}
		for _, frame := range stack(site) {
			sample.Location = append(sample.Location, b.location(frame))
		}
		b.Sample = append(b.Sample, sample)
	}
}

func (b *profileBuilder) location(frame report.Frame) *profile.Location {
	if b.locations[frame] == nil {
		b.locations[frame] = &profile.Location{
			ID: uint64(len(b.Location) + 1), Mapping: b.Mapping[0],
			Line: []profile.Line{{Function: b.function(frame), Line: int64(frame.Line)}},
		}
		b.Location = append(b.Location, b.locations[frame])
	}
	return b.locations[frame]
}

func (b *profileBuilder) function(frame report.Frame) *profile.Function {
	if frame.Line = 0; b.functions[frame] == nil {
		name := frame.Function
		if frame.File != "" { // pprof merges functions by name, and nearly all are called forward
			name = filepath.Base(frame.File) + ":" + name
		}
		b.functions[frame] = &profile.Function{ID: uint64(len(b.Function) + 1), Name: name, Filename: frame.File}
		b.Function = append(b.Function, b.functions[frame])
	}
	return b.functions[frame]
}
