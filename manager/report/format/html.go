package format

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/torchmem/torchmem/manager/report"
)

//go:embed page.html page.css
var pageFiles embed.FS

// listedSites is as many as anyone reads. The flame graphs and the JSON have the rest.
const listedSites = 12

// HTML writes the report as one page, which has no script and loads nothing.
func HTML(w io.Writer, r *report.Report) error {
	t, err := template.New("page.html").Funcs(template.FuncMap{
		"size":  report.Size,
		"label": r.Label,
		"mib":   func(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<20)) },
		"base":  filepath.Base,
		"share": share,
		"top":   func(sites []report.Site) []report.Site { return sites[:min(len(sites), listedSites)] },
	}).ParseFS(pageFiles, "page.html", "page.css")
	if err != nil {
		return err
	}
	return t.Execute(w, newPage(r))
}

// A page is a report with its drawings laid out.
type page struct {
	*report.Report
	Kinds        []report.Kind // those that some stage holds
	Largest      int64         // the longest bar of the stage table
	Process      int64         // the most that the process held
	Pinned       bool
	Chart, Calls *chart
	// Weights often fill most of the peak, so the code's share has graphs of its own.
	ByKind, ByModule, ByLine *flame
}

func newPage(r *report.Report) page {
	p := page{
		Report: r, Chart: timelineChart(r), Calls: growthChart(r.Growth),
		ByKind:   newFlame(r.AtPeak(), func(report.Site) []label { return nil }),
		ByModule: newFlame(r.PeakSites, moduleStack), ByLine: newFlame(r.PeakSites, lineStack),
	}
	var accounts []report.Account
	for _, s := range r.Stages {
		accounts = append(accounts, s.Account)
		p.Largest = max(p.Largest, s.Account.Total()-min(0, s.Account[report.Unattributed]))
		p.Pinned = p.Pinned || s.Pinned != 0
		if s.Process != nil {
			p.Process = max(p.Process, *s.Process)
		}
	}
	p.Kinds = Kinds(accounts...)
	return p
}

// Kinds gives the rows that are not zero in some account, in the usual order. Any that a later release added come last.
func Kinds(accounts ...report.Account) (kinds []report.Kind) {
	held := map[report.Kind]bool{}
	for _, account := range accounts {
		for kind, bytes := range account {
			held[kind] = held[kind] || bytes != 0
		}
	}
	for _, kind := range append(report.Kinds(), slices.Sorted(maps.Keys(held))...) {
		if held[kind] {
			kinds, held[kind] = append(kinds, kind), false
		}
	}
	return kinds
}

// share gives a percentage to two places.
func share(part, whole int64) float64 {
	if part <= 0 || whole <= 0 {
		return 0
	}
	return math.Round(1e4*float64(part)/float64(whole)) / 100
}
