package report_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

// The models of tools/planted.py are called with one input of inputBytes.
const (
	plantedBatch, plantedWidth = 64, 256
	inputBytes                 = 4 * plantedBatch * plantedWidth
)

func planted(t *testing.T, device *torchbind.Device, name string, options report.Options) *report.Report {
	t.Helper()
	options.Device, options.Path = device.String(), "testdata/"+name+".pt"
	options.Arguments = func(torchbind.Method) ([]any, error) {
		return []any{torchbind.FromSlice(make([]float32, plantedBatch*plantedWidth), plantedBatch, plantedWidth)}, nil
	}
	r, err := report.Run(t.Context(), options)
	require.NoError(t, err)
	fixture.RequireNothingHeld(t, device)
	return r
}

// requirePlanted checks a site against the line of Python that carries the mark.
func requirePlanted(t *testing.T, site report.Site, mark, operator string, bytes int64) {
	t.Helper()
	const file = "tools/planted.py"
	source, err := os.ReadFile("../../" + file)
	require.NoError(t, err)
	line := 1 + slices.IndexFunc(strings.Split(string(source), "\n"), func(line string) bool {
		return strings.HasSuffix(line, "# planted: "+mark)
	})
	require.Equal(t, []any{file, line, operator, "suspect"}, []any{site.File, site.Line, site.Operator, site.Module})
	require.InEpsilon(t, bytes, site.Bytes, 1e-4) // repeat has a few bytes of its own
}

func onEachPath(t *testing.T, test func(t *testing.T, device *torchbind.Device, managed bool)) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		t.Run("plain", func(t *testing.T) { test(t, device, false) })
		t.Run("managed", func(t *testing.T) { test(t, device, true) })
	})
}

func finding(t *testing.T, r *report.Report, topic string) report.Finding {
	t.Helper()
	at := slices.IndexFunc(r.Findings, func(f report.Finding) bool { return f.Topic == topic })
	require.GreaterOrEqual(t, at, 0, "no finding on %s in %v", topic, r.Findings)
	return r.Findings[at]
}

func TestAPlantedSpikeRanksFirst(t *testing.T) {
	onEachPath(t, func(t *testing.T, device *torchbind.Device, managed bool) {
		for _, name := range []string{"spike_scripted", "spike_traced"} {
			r := planted(t, device, name, report.Options{Managed: managed, Iterations: 10})
			requirePlanted(t, r.PeakSites[0], "spike", "aten::repeat", 64*inputBytes)
			require.Contains(t, finding(t, r, "peak").Text, r.PeakSites[0].Place())
			require.Zero(t, r.Growth.BytesPerCall)
			var total int64
			for _, site := range r.AtPeak() {
				total += site.Bytes
			}
			require.Equal(t, r.PeakBytes, total)
		}
	})
}

func TestAPlantedLeakRanksFirst(t *testing.T) {
	onEachPath(t, func(t *testing.T, device *torchbind.Device, managed bool) {
		growth := func(name string) report.Growth {
			return planted(t, device, name, report.Options{Managed: managed, Iterations: 60}).Growth
		}
		for _, name := range []string{"leak_scripted", "leak_traced"} {
			g := growth(name)
			require.EqualValues(t, inputBytes+4*plantedWidth, g.BytesPerCall)
			require.Len(t, g.Sites, 2)
			requirePlanted(t, g.Sites[0], "leak", "aten::mul", inputBytes)
			requirePlanted(t, g.Sites[1], "drip", "aten::sum", 4*plantedWidth)
		}
		requirePlanted(t, growth("log_scripted").Sites[0], "log", "aten::cat", inputBytes)

		rare := growth("rare_scripted")
		require.Len(t, rare.Sites, 1, "the table of the first call is warm-up")
		requirePlanted(t, rare.Sites[0], "rare", "aten::mul", inputBytes/25)
		require.Equal(t, 25, rare.EveryCalls)

		require.Zero(t, growth("saw_scripted").BytesPerCall)
		window := growth("window_scripted")
		require.Zero(t, window.BytesPerCall)
		require.Equal(t, 20, window.WarmUpCalls)
		require.GreaterOrEqual(t, window.WarmUpBytes, int64(20*inputBytes))
	})
}

func TestACapNamesWhoAskedAndWhoHeld(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		free := planted(t, device, "spike_traced", report.Options{})
		require.Nil(t, free.OutOfMemory)
		limit := int64(3 << 20)
		if device.IsCUDA() { // room for cuBLAS, and not for the spike's segment
			limit = free.Stages[4].Reserved - 4<<20
		}
		r := planted(t, device, "spike_traced", report.Options{Cap: limit, WhatIfs: []string{"outputs"}})
		require.NotNil(t, r.OutOfMemory)
		require.Equal(t, "call 1", r.OutOfMemory.Stage)
		requirePlanted(t, r.OutOfMemory.Asked, "spike", "aten::repeat", 64*inputBytes)
		held := map[string]int64{}
		for _, site := range r.OutOfMemory.Holders {
			held[string(site.Kind)+site.Module] += site.Bytes
		}
		require.Subset(t, held, map[string]int64{"inputs": inputBytes, "activationsup": inputBytes})
		require.GreaterOrEqual(t, held["weights"], r.WeightsBytes, "on the CPU, the file's debug records lie with them")
		require.Equal(t, "out-of-memory", r.Findings[0].Topic)
		require.NotEmpty(t, r.WhatIfs[0].Skipped)
		require.Equal(t, "release", r.Stages[len(r.Stages)-1].Name)
		require.Nil(t, planted(t, device, "spike_traced", report.Options{}).OutOfMemory, "the cap is lifted")
	})
}

func TestWhatIfsCostWhatArithmeticSays(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		r := planted(t, device, "spike_traced", report.Options{WhatIfs: []string{"all"}})
		at, tried := stagesByName(r), map[string]report.WhatIf{}
		for _, w := range r.WhatIfs {
			tried[w.Name] = w
			require.Equal(t, w.Name == "cudnn-benchmark", w.Skipped != "", "%+v", w)
		}
		const output = 4 * plantedBatch * 4
		// Autograd keeps the inputs of the last two linear layers.
		require.EqualValues(t, inputBytes+output, at["gradients on"].Account[report.Activations])
		require.EqualValues(t, inputBytes+output, tried["gradients on"].ExtraHeld)
		require.Equal(t, r.WeightsBytes, at["backward"].Account[report.Gradients])
		require.Equal(t, 2*r.WeightsBytes, at["optimiser step"].Account[report.Optimiser])
		require.EqualValues(t, 9*output, tried["outputs kept"].ExtraHeld)
		require.Positive(t, tried["changing shapes"].Peak)
		require.Contains(t, finding(t, r, "gradients").Cure, "no_grad")
		require.Equal(t, "release", r.Stages[len(r.Stages)-1].Name)
	})
}
