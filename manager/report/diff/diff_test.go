package diff_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/diff"
)

func site(file string, line int, bytes int64) report.Site {
	return report.Site{File: file, Line: line, Operator: "aten::add", Module: "body", Kind: report.Activations, Bytes: bytes}
}

func run() *report.Report {
	return &report.Report{
		Device: "cpu", WeightsBytes: 100, PeakBytes: 400,
		Stages: []report.Stage{
			{Name: "load", Allocated: 100, Peak: 100, Account: report.Account{report.Weights: 100}},
			{Name: "call", Allocated: 110, Peak: 400, Process: new(int64(900)), Account: report.Account{report.Weights: 100, report.Outputs: 10}},
		},
		PeakSites: []report.Site{site("/a/net.py", 20, 200), site("/a/net.py", 10, 100)},
		Growth:    report.Growth{Iterations: 10},
	}
}

func TestEqualRunsHaveNoChanges(t *testing.T) {
	d := diff.Compare(run(), run())
	require.Empty(t, d.Notes)
	require.Empty(t, d.PeakSites)
	require.Empty(t, d.Stages[1].Account)
	require.Empty(t, d.Over(0))
}

func TestStagesAreMatchedByName(t *testing.T) {
	after := run()
	after.Device, after.Stages[0].Name = "cuda:0", "context"
	after.Stages[1].Process, after.Stages[1].Account = new(int64(850)), report.Account{report.Weights: 100, report.Cached: 7}
	d := diff.Compare(run(), after)
	require.Len(t, d.Stages, 1)
	require.Equal(t, &diff.Change{Before: 900, After: 850, Delta: -50}, d.Stages[0].Process)
	require.Equal(t, map[report.Kind]diff.Change{report.Outputs: {Before: 10, Delta: -10}, report.Cached: {After: 7, Delta: 7}}, d.Stages[0].Account)
	require.Equal(t, []string{
		"The first run was on cpu (); the second was on cuda:0 ().",
		`Only the first run has the stage "load".`, `Only the second run has the stage "context".`,
	}, d.Notes)
}

func TestSitesSurviveAnotherCheckoutAndAnEdit(t *testing.T) {
	before, after := run(), run()
	before.PeakSites = append(before.PeakSites, site("/a/old.py", 1, 70))
	after.PeakSites = []report.Site{site("/b/net.py", 23, 150), site("/b/net.py", 13, 100), site("/b/net.py", 23, 55), site("/b/new.py", 5, 30)}
	var got [][3]any
	for _, s := range diff.Compare(before, after).PeakSites {
		got = append(got, [3]any{s.File, s.Line, int(s.Delta)})
	}
	require.Equal(t, [][3]any{{"/a/old.py", 1, -70}, {"/b/new.py", 5, 30}, {"/b/net.py", 23, 5}}, got)
}

func TestOverNamesEachCause(t *testing.T) {
	for want, edit := range map[string]func(*report.Report){
		"the peak rose by 51 bytes":                func(r *report.Report) { r.PeakBytes, r.Stages[1].Peak = 451, 451 },
		`the stage "load" rose by 51 bytes`:        func(r *report.Report) { r.Stages[0].Peak += 51 },
		`the stage "call" rose by 60 bytes`:        func(r *report.Report) { r.Stages[1].Allocated += 60 },
		"it leaks 1 bytes a call, up from 0 bytes": func(r *report.Report) { r.Growth.BytesPerCall = 1 },
		`it ran out of memory in "backward"`:       func(r *report.Report) { r.OutOfMemory = &report.OutOfMemory{Stage: "backward"} },
	} {
		after := run()
		edit(after)
		require.Equal(t, []string{want}, diff.Compare(run(), after).Over(50))
		require.Empty(t, diff.Compare(after, run()).Over(0), "a fall passes")
		require.Empty(t, diff.Compare(after, after).Over(0), "so does what was already there")
	}
	after := run()
	after.PeakBytes, after.Stages[1].Reserved, after.Stages[1].Process = 450, 1<<30, new(int64(1<<30))
	require.Empty(t, diff.Compare(run(), after).Over(50))
}
