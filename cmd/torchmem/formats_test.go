package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/format"
)

// savedReport has 100 MiB of weights, and one line that takes the given MiB more.
func savedReport(t *testing.T, line int64) string {
	const weights = 100 << 20
	line <<= 20
	content, err := json.Marshal(report.Report{
		Version: report.Version, Model: "net.pt", WeightsBytes: weights, PeakBytes: weights + line,
		Stages: []report.Stage{{
			Name: "call 1", Allocated: weights + line, Peak: weights + line, Account: report.Account{report.Weights: weights, report.Outputs: line},
		}},
		PeakSites: []report.Site{{File: "/src/net.py", Line: 7, Module: "head", Operator: "aten::mm", Bytes: line}},
	})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "report.json")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestDiffShowsWhatGrewAndCanFail(t *testing.T) {
	a, b := savedReport(t, 100), savedReport(t, 110)
	shown := strings.Join(strings.Fields(succeed(t, "diff", a, b)), " ")
	require.Contains(t, shown, "peak 200.0 MiB 210.0 MiB +10.0 MiB")
	require.Contains(t, shown, "outputs call 1 100.0 MiB 110.0 MiB +10.0 MiB")
	require.Contains(t, shown, "net.py:7 head aten::mm 100.0 MiB 110.0 MiB +10.0 MiB")

	for limit, want := range map[string]int{"10MiB": 0, "9.9MiB": 1, "5%": 0, "4.9%": 1, "0": 1, "0%": 1, "0MiB": 1} {
		stdout, stderr, status := command(t, "diff", a, b, "--fail-over", limit, "--json")
		require.Equal(t, want, status, limit)
		require.Equal(t, want, strings.Count(stderr, "the peak rose by 10.0 MiB"))
		var got comparison
		require.NoError(t, json.Unmarshal([]byte(stdout), &got))
		require.Len(t, got.Failures, want)
		require.Equal(t, int64(10<<20), got.PeakSites[0].Delta)
	}
	require.Contains(t, succeed(t, "diff", b, a, "--fail-over", "0"), "Within the limit")
}

func TestSavedReportsFailWithTheirCause(t *testing.T) {
	saved, dir := savedReport(t, 1), t.TempDir()
	compared, page := filepath.Join(dir, "diff.json"), filepath.Join(dir, "page.html")
	require.NoError(t, os.WriteFile(compared, []byte(succeed(t, "diff", saved, saved, "--json")), 0o600))
	for want, args := range map[string][]string{
		"B.json is missing":                  {"diff", saved},
		"absent.json: no such file":          {"diff", saved, "absent.json"},
		"is a directory":                     {"diff", dir, saved},
		"diff.json: not a report":            {"diff", compared, saved},
		`"-1%" for "--fail-over" flag: give`: {"diff", saved, saved, "--fail-over", "-1%"},
		`"NaN%" for`:                         {"diff", saved, saved, "--fail-over", "NaN%"},
		`"" for`:                             {"diff", saved, saved, "--fail-over", ""},
		`"1,5MiB" for`:                       {"diff", saved, saved, "--fail-over", "1,5MiB"},
		"give --html FILE":                   {"render", saved},
		"would overwrite the input":          {"render", saved, "--html", saved},
		"would overwrite the file of --html": {"render", saved, "--html", page, "--pprof", page},
		dir + ": is a directory":             {"render", saved, "--html", page, "--pprof", dir},
		"which a saved report lacks":         {"render", saved, "--snapshot", page},
		// The path fails before the model is looked for.
		"cannot write --html absent/page.html: no such file": {"report", "absent.pt", "--html", "absent/page.html"},
	} {
		stdout, stderr, status := command(t, args...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, left, 1, "no failure leaves a file")
}

func TestRenderReplacesTheFileBehindALink(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target.html"), filepath.Join(dir, "link.html")
	require.NoError(t, os.WriteFile(target, []byte("old"), 0o600))
	require.NoError(t, os.Symlink(target, link))
	succeed(t, "render", savedReport(t, 1), "--html", link)
	page, err := os.ReadFile(target)
	require.NoError(t, err)
	require.Contains(t, string(page), "101.0 MiB")
	info, err := os.Stat(target)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestReportWritesEachFormat(t *testing.T) {
	model, dir := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 512}), t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	saved := succeed(t, "report", model.Path, "-i", "64x512", "--json", "--html", in("html"), "--pprof", in("pprof"), "--snapshot", in("pickle"))
	r, err := format.Read(strings.NewReader(saved))
	require.NoError(t, err)
	for name, want := range map[string]string{"html": "peak " + report.Size(r.PeakBytes), "pprof": "\x1f\x8b", "pickle": "active_allocated"} {
		content, err := os.ReadFile(in(name))
		require.NoError(t, err)
		require.Contains(t, string(content), want)
	}
}
