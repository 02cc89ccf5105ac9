package diff

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/torchmem/torchmem/manager/report"
)

// A Site is a place whose bytes changed. Its file and line are the second run's, if that has it.
type Site struct {
	File     string      `json:"file"`
	Line     int         `json:"line"`
	Operator string      `json:"operator"`
	Module   string      `json:"module"`
	Kind     report.Kind `json:"kind"`
	Change
}

// compareSites pairs sites exactly where it can. Of the rest, it pairs those that differ only in folder and line,
// because another checkout or an edit higher up in a file moves every site without changing any.
func compareSites(before, after []report.Site) []Site {
	pairs, removed, added := match(merged(before), merged(after), func(s Site) Site {
		s.Change = Change{}
		return s
	})
	moved, removed, sites := match(removed, added, func(s Site) Site {
		return Site{File: filepath.Base(s.File), Operator: s.Operator, Module: s.Module, Kind: s.Kind}
	})
	for _, pair := range append(pairs, moved...) {
		pair[1].Change = change(pair[0].After, pair[1].After)
		sites = append(sites, pair[1])
	}
	for _, s := range removed {
		s.Change = change(s.After, 0)
		sites = append(sites, s)
	}
	sites = slices.DeleteFunc(sites, func(s Site) bool { return s.Delta == 0 })
	slices.SortStableFunc(sites, func(a, b Site) int { return cmp.Compare(b.Distance(), a.Distance()) })
	return append([]Site{}, sites...)
}

// merged gives each place once, as a rise from nothing, in order of line. A report may list one for each call stack.
func merged(sites []report.Site) (places []Site) {
	index := map[Site]int{}
	for _, s := range sites {
		place := Site{File: s.File, Line: s.Line, Operator: s.Operator, Module: s.Module, Kind: s.Kind}
		if _, seen := index[place]; !seen {
			index[place] = len(places)
			places = append(places, place)
		}
		sum := &places[index[place]]
		sum.Change = change(0, sum.After+s.Bytes)
	}
	slices.SortStableFunc(places, func(a, b Site) int { return cmp.Compare(a.Line, b.Line) })
	return places
}
