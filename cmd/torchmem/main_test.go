package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

func command(t *testing.T, args ...string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	status = execute(t.Context(), args, &out, &errs)
	return out.String(), errs.String(), status
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, status := command(t, args...)
	require.Zero(t, status, stderr)
	return stdout
}

func decode[T any](t *testing.T, args ...string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(succeed(t, append(args, "--json")...)), &value))
	return value
}

func TestRunTakesEachFormOfInput(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		model, dir := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 4}), t.TempDir()
		x := torchbind.FromSlice([]float32{0.5, -1, 0.25, 2}, 1, 4)
		file, err := os.Create(filepath.Join(dir, "x.npy"))
		require.NoError(t, err)
		require.NoError(t, inputspec.WriteNPY(file, x))
		require.NoError(t, file.Close())

		for _, spec := range []string{file.Name(), "[[0.5, -1, 0.25, 2]]", "x=[[0.5, -1, 0.25, 2]]"} {
			got := decode[struct {
				Device string
				Output struct{ Data []float64 }
			}](t, "run", model.Path, "--input", spec, "--device", device.String(), "--save", dir)
			require.Equal(t, device.String(), got.Device)
			require.InDeltaSlice(t, model.Want(x).Float64s(), got.Output.Data, 1e-5)
		}
		saved, err := inputspec.Parse(filepath.Join(dir, "0.npy"))
		require.NoError(t, err)
		value, err := saved.Value(0)
		require.NoError(t, err)
		fixture.RequireClose(t, value, model.Want(x), 1e-5)
		require.Contains(t, succeed(t, "run", model.Path, "-i", "7x4", "--device", device.String()), "result = float32[7x4] [")
	})
}

func TestBadInputFailsWithItsCause(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 4}).Path
	for want, args := range map[string][]string{
		"MODEL is missing":            {"run"},
		"unexpected argument":         {"report", model, "1x4"},
		"no such file":                {"run", "absent.pt"},
		"argument 'x' is missing":     {"run", model},
		"rows must all have one":      {"run", model, "-i", "[[1],[2,3]]"},
		"cannot be multiplied":        {"report", model, "-i", "1x5"},
		`no method "encode"`:          {"run", model, "--method", "encode"},
		"device is not available":     {"run", model, "-i", "1x4", "--device", "cuda:99"},
		"loading operators":           {"run", model, "--operators", "absent.so"},
		"such as 3GiB":                {"demo", "--budget", "1,5GiB"},
		"too large for the budget":    {"demo", "--budget", "1MiB"},
		"whole number from 1":         {"report", model, "--calls", "0"},
		"its inputs with --input":     {"bench", "swap", filepath.Dir(model)},
		"has no .pt files":            {"bench", "swap", t.TempDir()},
		`unknown command "swop"`:      {"bench", "swop"},
		"see `torchmem setup --help`": {"setup", "--force"},
	} {
		stdout, stderr, status := command(t, args...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}

type reportJSON struct {
	WeightsBytes int64            `json:"weights_bytes"`
	Stages       []map[string]any `json:"stages"`
}

func TestReportEndsWithRelease(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 512})
	r := decode[reportJSON](t, "report", model.Path, "-i", "1x512")
	require.Equal(t, model.Bytes, r.WeightsBytes)
	last := r.Stages[len(r.Stages)-1]
	require.Subset(t, last, map[string]any{"name": "release", "allocated_bytes": 0.0, "reserved_bytes": 0.0})
	require.Contains(t, last, "peak_bytes")
	require.Positive(t, last["process_bytes"])
	require.Contains(t, succeed(t, "report", model.Path, "-i", "1x512"), "2.0 MiB (2,097,152 bytes)")
}

func TestReportCountsVGG19(t *testing.T) {
	path := filepath.Join(filepath.Dir(fixture.Benchmarks(t)[0].Path), "image_vgg19.pt")
	require.Equal(t, int64(4*143_667_240), decode[reportJSON](t, "report", path, "-i", "1x3x224x224").WeightsBytes)
}

func TestBenchSwapGivesEveryFigure(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 256})
	got := decode[struct{ Models []map[string]any }](t, "bench", "swap", filepath.Dir(model.Path), "-i", "2x256", "--rounds", "2")
	require.Len(t, got.Models, 1)
	require.Subset(t, got.Models[0], map[string]any{"name": "synthetic", "max_error": 0.0})
	for _, key := range []string{"copy", "warm", "swap_in", "cold_load", "libtorch_warm", "libtorch_to", "libtorch_reload"} {
		require.Positive(t, got.Models[0][key+"_ms"], key)
	}
}

func TestDemoServesMoreThanFits(t *testing.T) {
	got := decode[served](t, "demo")
	var total int64
	for _, model := range got.Stats.Models {
		total += model.WeightsBytes
		if got.Stats.Device == "cpu" { // a GPU's budget has room for the policy to keep some throughout
			require.Positive(t, model.Evictions)
		}
	}
	require.GreaterOrEqual(t, got.Stats.Evictions, got.Stats.Calls/int64(len(got.Stats.Models))/2, "one in every other round")
	require.Greater(t, total, got.Stats.Budget)
	require.LessOrEqual(t, got.PeakUsed, got.Stats.Budget)
}

func TestSetupAndDoctorAgree(t *testing.T) {
	runtime := decode[torchbind.Runtime](t, "setup")
	require.FileExists(t, runtime.Shim)
	require.Contains(t, succeed(t, "doctor"), runtime.Shim)
	stdout, _, status := command(t, "doctor", "--device", "cuda:99")
	require.Equal(t, 1, status)
	require.Contains(t, stdout, "To fix: use --device cpu")
}
