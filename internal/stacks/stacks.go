// Package stacks builds profiles for `go tool pprof` from stacks of names, with no binary behind them.
package stacks

import (
	"path/filepath"

	"github.com/google/pprof/profile"
)

// A Frame is one level of a stack. Only Function is required.
type Frame struct {
	Function, File string
	Line           int
}

// A Profile stores each frame once, however many samples have it.
type Profile struct {
	profile.Profile
	locations map[Frame]*profile.Location
	functions map[Frame]*profile.Function // keyed without a line
}

// New starts a profile, which pprof shows as that of the named file.
func New(file, comment string) *Profile {
	p := &Profile{locations: map[Frame]*profile.Location{}, functions: map[Frame]*profile.Function{}}
	p.DefaultSampleType, p.Comments = "inuse_space", []string{comment}
	// Saying that all is known stops pprof from looking for a binary.
	p.Mapping = []*profile.Mapping{{ID: 1, File: file, HasFunctions: true, HasFilenames: true, HasLineNumbers: true}}
	return p
}

// Add adds a sample with a value for each sample type. The stack starts at its leaf.
func (p *Profile) Add(stack []Frame, labels map[string][]string, values ...int64) {
	sample := &profile.Sample{Value: values, Label: labels}
	for _, frame := range stack {
		sample.Location = append(sample.Location, p.location(frame))
	}
	p.Sample = append(p.Sample, sample)
}

func (p *Profile) location(frame Frame) *profile.Location {
	if p.locations[frame] == nil {
		p.locations[frame] = &profile.Location{
			ID: uint64(len(p.Location) + 1), Mapping: p.Mapping[0],
			Line: []profile.Line{{Function: p.function(frame), Line: int64(frame.Line)}},
		}
		p.Location = append(p.Location, p.locations[frame])
	}
	return p.locations[frame]
}

func (p *Profile) function(frame Frame) *profile.Function {
	if frame.Line = 0; p.functions[frame] == nil {
		name := frame.Function
		if frame.File != "" { // pprof merges functions by name, and nearly all are called forward
			name = filepath.Base(frame.File) + ":" + name
		}
		p.functions[frame] = &profile.Function{ID: uint64(len(p.Function) + 1), Name: name, Filename: frame.File}
		p.Function = append(p.Function, p.functions[frame])
	}
	return p.functions[frame]
}
