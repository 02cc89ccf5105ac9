package format

import (
	"cmp"
	"strings"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

// modules gives the path of each module around a site, innermost first: a.b.c, a.b, a.
func modules(site report.Site) (paths []string) {
	for path := site.Module; path != ""; path = path[:max(0, strings.LastIndexByte(path, '.'))] {
		paths = append(paths, path)
	}
	return paths
}

// frames gives a site's Python lines, innermost first.
func frames(site report.Site) []report.Frame {
	if len(site.Frames) == 0 && site.File != "" {
		return []report.Frame{{File: site.File, Line: site.Line}}
	}
	return site.Frames
}

// stack gives all that is known of a site as frames, innermost first: the operator, or without one the kind, then the
// Python lines, then the modules. Only the lines have a file.
func stack(site report.Site) []report.Frame {
	all := append([]report.Frame{{Function: cmp.Or(site.Operator, string(site.Kind), "other")}}, frames(site)...)
	for _, path := range modules(site) {
		all = append(all, report.Frame{Function: "self." + path})
	}
	return all
}

// An origin is what an event says about who allocated. Events of one origin have one stack.
type origin struct {
	site    *torchbind.Site
	purpose torchbind.Purpose
}
