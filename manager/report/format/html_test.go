package format_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/viewer"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/format"
)

// seen is what testdata/probe.html finds. Boxes and bars are widths by tooltip.
type seen struct {
	Title, Text                            string
	Tags, Attributes, Colours              []string
	Overflows                              bool
	Layers, Bars, ByKind, ByModule, ByLine map[string]float64
}

func browse(t *testing.T, r *report.Report) seen {
	page := encode(t, format.HTML, r)
	return viewer.Browse[seen](t, "testdata/probe.html", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(page)
	}))
}

func TestPageDrawsToScale(t *testing.T) {
	s := browse(t, sample(""))
	require.False(t, s.Overflows)
	require.Len(t, s.Colours, 3)
	require.InEpsilon(t, 64.0/40, s.Layers["activations"]/s.Layers["weights"], 0.01)
	require.InEpsilon(t, 80.0/40, s.Layers["free"]/s.Layers["weights"], 0.01)
	require.InEpsilon(t, 120.0/40, s.Bars["new: 120.0 MiB"]/s.Bars["weights: 40.0 MiB"], 0.01)

	require.InEpsilon(t, 24.0/40, s.ByKind["activations: 24.0 MiB"]/s.ByKind["weights: 40.0 MiB"], 0.01)
	perMiB := s.ByModule["activations: 24.0 MiB"] / 24
	require.Greater(t, perMiB, 10.0)
	require.InEpsilon(t, 24*perMiB, s.ByModule["body: 24.0 MiB"], 0.01)
	require.InEpsilon(t, 16*perMiB, s.ByModule["body.conv: 16.0 MiB"], 0.01)
	require.InEpsilon(t, 24*perMiB, s.ByLine["/src/net.py:30 forward: 24.0 MiB"], 0.01)
	require.InEpsilon(t, 8*perMiB, s.ByLine["/src/net.py:13 step: 8.0 MiB"], 0.01)
	require.NotContains(t, s.ByLine, "body: 24.0 MiB", "the tab hides the other graph")
	for _, want := range []string{"peak 64.0 MiB", "199.0", "unknown", "It leaks.", "A leak of 8.0 MiB a call"} {
		require.Contains(t, s.Text, want)
	}
}

func TestMarkupInNamesStaysText(t *testing.T) {
	const markup = `"'><img src=x onerror=alert(1)><script>é&amp;{{1}}`
	r := sample(markup)
	r.OutOfMemory = &report.OutOfMemory{Stage: r.PeakStage, Asked: r.PeakSites[0], Holders: r.AtPeak()}
	r.Findings[0].Cure = "</p></svg></style></title><b id=bold>"
	s := browse(t, r)
	require.Equal(t, "net.pt"+markup+": memory report", s.Title)
	require.NotContains(t, s.Tags, "img")
	require.NotContains(t, s.Tags, "script")
	require.NotContains(t, s.Attributes, "onerror")
	require.NotContains(t, s.Attributes, "src")
	for _, name := range []string{"net.pt", "GPU", "call", "body.conv", "aten::conv2d", "/src/net.py", "It leaks.", "frozen", "unload", "new"} {
		require.Contains(t, s.Text, name+markup)
	}
	require.Contains(t, s.Text, r.Findings[0].Cure)
	require.Contains(t, s.ByModule, "body.conv"+markup+": 16.0 MiB")
	require.Contains(t, s.ByLine, "/src/net.py"+markup+":30 forward: 24.0 MiB")
}

func TestPageStaysSmallForAHugeModel(t *testing.T) {
	r := sample("")
	for i := range 20_000 {
		r.PeakSites = append(r.PeakSites, report.Site{
			Kind: report.Activations, Module: fmt.Sprintf("layer%d.%d.conv%d", i%4, i%200, i), Operator: "aten::conv2d",
			File: "net.py", Line: i, Bytes: mib,
		})
	}
	for i := range int64(report.MaxPoints) {
		live := report.Account{report.Weights: 40 * mib, report.Activations: i % 7 * mib, report.Workspaces: i % 3 * mib}
		r.Timeline = append(r.Timeline, report.Point{Event: 10 + int(i), Stage: 1, Live: live, Reserved: 80 * mib})
	}
	for i := range int64(report.MaxPoints) {
		r.Growth.Allocated = append(r.Growth.Allocated, i*mib)
	}
	page := string(encode(t, format.HTML, r))
	require.Less(t, len(page), 200_000)
	require.Contains(t, page, `title="100 smaller: 100.0 MiB"`, "merged boxes keep their bytes")
}

func TestPageOfAnOddReportHasOnlyNumbers(t *testing.T) {
	r := &report.Report{
		Stages: []report.Stage{{Name: "start"}}, PeakSites: []report.Site{{}, {Module: ".."}},
		Timeline: []report.Point{{}, {Event: -5}, {Stage: 7}, {Stage: -1}}, Growth: report.Growth{Iterations: 1, Allocated: []int64{5}},
	}
	require.NotRegexp(t, `NaN|Inf|ZgotmplZ`, string(encode(t, format.HTML, r)))
}
