package format

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/torchmem/torchmem/manager/report"
)

// thinnestFlame is about four pixels. Merging what is thinner bounds a graph's size whatever the model's.
const thinnestFlame = 1.0 / 300

// A flame is one box of a flame graph, with those under it.
type flame struct {
	label
	Kind     report.Kind
	Bytes    int64
	Children []*flame
}

// A label has a short form for the box and a full one for its tooltip.
type label struct{ Name, Full string }

func plain(name string) label { return label{name, name} }

func moduleStack(site report.Site) (labels []label) {
	for _, path := range slices.Backward(modules(site)) {
		labels = append(labels, plain(path))
	}
	return withOperator(labels, site)
}

func lineStack(site report.Site) (labels []label) {
	for _, f := range slices.Backward(frames(site)) {
		rest := strings.TrimSpace(fmt.Sprintf(":%d %s", f.Line, f.Function))
		labels = append(labels, label{filepath.Base(f.File) + rest, f.File + rest})
	}
	return withOperator(labels, site)
}

func withOperator(labels []label, site report.Site) []label {
	if site.Operator == "" {
		return labels
	}
	return append(labels, plain(site.Operator))
}

// newFlame groups sites by kind, then by stack.
func newFlame(sites []report.Site, stack func(report.Site) []label) *flame {
	type edge struct {
		parent *flame
		label
	}
	root, boxes := &flame{}, map[edge]*flame{}
	for _, site := range sites {
		labels := append([]label{plain(cmp.Or(string(site.Kind), "other"))}, stack(site)...)
		root.Bytes += site.Bytes
		box := root
		for _, l := range labels {
			child := boxes[edge{box, l}]
			if child == nil {
				child = &flame{label: l, Kind: site.Kind}
				boxes[edge{box, l}], box.Children = child, append(box.Children, child)
			}
			box = child
			box.Bytes += site.Bytes
		}
	}
	root.prune(int64(thinnestFlame * float64(root.Bytes)))
	return root
}

// prune sorts the children, largest first, and makes one box of those under the limit.
func (f *flame) prune(limit int64) {
	slices.SortStableFunc(f.Children, func(a, b *flame) int { return cmp.Compare(b.Bytes, a.Bytes) })
	thin := slices.IndexFunc(f.Children, func(child *flame) bool { return child.Bytes < limit })
	if thin >= 0 && thin < len(f.Children)-1 {
		rest := &flame{label: plain(fmt.Sprintf("%d smaller", len(f.Children)-thin)), Kind: f.Kind}
		for _, child := range f.Children[thin:] {
			rest.Bytes += child.Bytes
		}
		f.Children = append(f.Children[:thin], rest)
	}
	for _, child := range f.Children {
		if child.Bytes < limit {
			child.Children = nil
		}
		child.prune(limit)
	}
}
