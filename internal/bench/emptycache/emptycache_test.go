package emptycache

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
)

func TestSummariseByArithmetic(t *testing.T) {
	var rounds []round
	for _, scale := range []float64{2, 1, 4} {
		r := round{memory: memory{100 * scale, int64(200 * scale)}, allocations: 5}
		for ms := 10.0; ms > 0; ms-- {
			r.latencies = append(r.latencies, ms*scale)
		}
		rounds = append(rounds, r)
	}
	f := summarise(manager.EmptyNever(), rounds)
	require.Equal(t, Spread{10, 5, 20, []float64{10, 5, 20}}, f.P50)
	require.Equal(t, []float64{18, 20, 20, 10 / 0.110, 0.5}, []float64{f.P90.Median, f.P99.Median, f.AfterPause.Median, f.Throughput.Median, f.DriverAllocations})
	require.Equal(t, []int64{200, 800}, []int64{f.MeanBytes, f.PeakBytes})
}

var policies = Options{Every: 10, Pause: time.Second}.policies()

// scenario has five policies that are alike but for how often they empty, and for what change does.
func scenario(change func(pressure, never, idle, every, always *Figures)) []Scenario {
	var f []Figures
	for i, empties := range []float64{0, 0, 0.03, 0.1, 1} {
		f = append(f, Figures{
			Policy: policies[i], Empties: empties, Throughput: spreadOf(99, 100, 101), P99: spreadOf(10, 11, 12),
			MeanBytes: 100 * mib, PeakBytes: 100 * mib, IdleBytes: 100 * mib,
		})
	}
	change(&f[0], &f[1], &f[2], &f[3], &f[4])
	return []Scenario{{Workload: Fixed, Segments: Standard, Policies: f}}
}

func TestRecommendationFollowsTheFigures(t *testing.T) {
	slow := spreadOf(79, 80, 81)
	for _, c := range []struct {
		want   int
		reason string
		change func(pressure, never, idle, every, always *Figures)
	}{
		{0, "pressure is nowhere measurably slower", func(pressure, _, _, _, _ *Figures) { pressure.Throughput = slow }}, // it did no more
		{4, "pressure is nowhere measurably slower than another, and holds 100 MiB (+100%)", func(_, _, _, _, always *Figures) {
			always.MeanBytes, always.Throughput = 50*mib, spreadOf(70, 80, 110) // within the noise
		}},
		{2, "always serves up to 20% fewer calls", func(_, _, idle, _, always *Figures) {
			idle.MeanBytes, always.MeanBytes, always.Throughput = 80*mib, 50*mib, slow
		}},
		{0, "emptying when idle returns 60 MiB", func(_, _, idle, _, _ *Figures) {
			idle.MeanBytes, idle.IdleBytes, idle.P99 = 80*mib, 40*mib, spreadOf(20, 22, 24)
		}},
		{1, "pressure serves up to 20% fewer calls than never", func(pressure, _, _, _, _ *Figures) {
			pressure.Empties, pressure.Throughput = 0.01, slow
		}},
	} {
		got := Recommend(scenario(c.change))
		require.Equal(t, policies[c.want], got.Policy, c.reason)
		require.Contains(t, strings.Join(got.Reasons, "\n"), c.reason)
	}
}

func TestPlotKeepsNamesAsText(t *testing.T) {
	result := Result{Model: "<script>&.pt", Scenarios: scenario(func(_, _, _, _, _ *Figures) {})}
	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(result.Plot(), &svg))
	require.Contains(t, svg.Text[0], result.Model)
	require.Subset(t, svg.Text, []string{"fixed", "pressure", "never", "idle:200ms", "every:10", "always"})
	require.NotContains(t, string(result.Plot()), "NaN")
}
