package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
)

func writeLog(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestSimulateSweepsBudgetsAndPlots(t *testing.T) {
	log := writeLog(t, "<b>&.csv", "model,bytes\r\na,100MiB\r\na,\r\na,\r\na,\r\nb,100MiB\r\nc,100MiB\r\na,\r\na,\r\n")
	plot := filepath.Join(t.TempDir(), "plot.svg")
	got := decode[simulation](t, "simulate", log, "--budget", "200MiB", "--speed", "100GiB", "--plot", plot)
	require.Len(t, got.Runs, 2)
	for i, misses := range []float64{3, 4} { // LRU alone lets a go
		require.InDelta(t, 100*misses/8, got.Runs[i].Stalls, 1e-9)
		require.InDelta(t, 100*misses/8, got.Runs[i].Moved, 1e-9)
	}
	drawn, err := os.ReadFile(plot)
	require.NoError(t, err)
	var document struct {
		Text     []string   `xml:"text"`
		Polyline []struct{} `xml:"polyline"`
	}
	require.NoError(t, xml.Unmarshal(drawn, &document))
	require.Contains(t, document.Text[0], "<b>&.csv")
	require.Len(t, document.Polyline, 6)

	swept := decode[simulation](t, "simulate", log, "--plot=").Runs
	require.Equal(t, []int64{100 << 20, 300 << 20}, []int64{swept[0].Budget, swept[len(swept)-1].Budget})
}

func TestSimulateTakesSizesFromFiles(t *testing.T) {
	model, log := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 512}), writeLog(t, "log", "synthetic\n")
	require.Equal(t, model.Bytes, decode[simulation](t, "simulate", log, "--models", filepath.Dir(model.Path), "--plot=").WeightsBytes)
	for want, args := range map[string][]string{
		"add a bytes column":       {},
		"too large for the budget": {"--models", filepath.Dir(model.Path), "--budget", "1MiB"},
		"give cpu or cuda":         {"--device", "CPU"},
		"give a unit":              {"--speed", "25"},
		"would overwrite":          {"--plot", log},
	} {
		_, stderr, status := command(t, append([]string{"simulate", log}, args...)...)
		require.Equal(t, 1, status)
		require.Contains(t, stderr, want)
	}
}
