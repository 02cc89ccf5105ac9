package fit_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/manager/fit"
	"github.com/torchmem/torchmem/torchbind"
)

const (
	mib     = 1 << 20
	width   = 256
	row     = 4 * width
	weights = row * width
	scalars = 1e-3 // operators wrap a few numbers in tensors
)

// options describe a model that runs the lines and then one layer.
func options(t *testing.T, device *torchbind.Device, batch int, lines ...string) fit.Options {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: width, Prelude: lines})
	return fit.Options{Device: device.String(), Path: model.Path, Arguments: func(torchbind.Method) ([]any, error) {
		return []any{model.Input(batch, 0)}, nil
	}}
}

func measure(t *testing.T, options fit.Options) *fit.Profile {
	t.Helper()
	profile, err := fit.Measure(t.Context(), options)
	require.NoError(t, err)
	return profile
}

func predict(t *testing.T, profile *fit.Profile, batch int) (fit.Prediction, fit.Measurement) {
	t.Helper()
	prediction, err := profile.Predict(batch)
	require.NoError(t, err)
	measured, err := profile.Verify(t.Context(), batch, torchbind.NoCap)
	require.NoError(t, err)
	return prediction, measured
}

func TestPredictionFollowsEachAllocation(t *testing.T) {
	const n = 2000
	for name, c := range map[string]struct {
		lines []string
		want  int64 // beside the weights and the input
		at    string
	}{
		"linear":    {nil, 2 * n * row, "aten::tanh"},
		"quadratic": {[]string{"x = torch.add_(x, torch.sum(torch.matmul(x, torch.t(x))), alpha=0)"}, 4 * n * n, "aten::sum"},
		// A fixed 1 MiB is the peak of each small batch, so a line through their peaks would be far too flat.
		"the peak moves": {[]string{"x = torch.add_(x, torch.sum(torch.repeat(torch.select(x, 0, 0), [1024])), alpha=0)"}, 2 * n * row, "aten::tanh"},
		"only from batch 3": {[]string{
			"if torch.gt(torch.size(x, 0), 2):",
			"  _0 = torch.add_(x, torch.sum(torch.repeat(x, [1, 8])), alpha=0)",
		}, 8 * n * row, "aten::repeat"},
		"a loop frees each sample's tensor": {[]string{
			"for i in range(torch.size(x, 0)):",
			"  _0 = torch.add_(torch.select(x, 0, i), torch.sum(torch.repeat(torch.select(x, 0, i), [8])), alpha=0)",
		}, 2 * n * row, "aten::tanh"},
		"a loop keeps a tensor for each sample": {[]string{
			"parts = annotate(List[Tensor], [])",
			"for i in range(torch.size(x, 0)):",
			"  _0 = torch.append(parts, torch.repeat(torch.select(x, 0, i), [8]))",
			"x = torch.add_(x, torch.sum(torch.cat(parts)), alpha=0)",
		}, 16 * n * row, "aten::cat"},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
				profile := measure(t, options(t, device, 1, c.lines...))
				got, measured := predict(t, profile, n)
				require.InEpsilon(t, measured.Peak, got.Peak, 0.03)
				require.Empty(t, profile.Irregular)
				if !device.IsCUDA() {
					for _, peak := range []int64{got.Peak, got.Low, got.High, measured.Peak} {
						require.InEpsilon(t, weights+n*row+c.want, peak, scalars)
					}
					require.Equal(t, c.at, got.Site.Operator)
				}
				fixture.RequireNothingHeld(t, device)
			})
		})
	}
}

var cubic = []string{"n = torch.size(x, 0)", "x = torch.add_(x, torch.sum(torch.repeat(x, [n, n])), alpha=0)"}

func TestIrregularGrowthWidensTheRange(t *testing.T) {
	profile := measure(t, options(t, fixture.CPU(t), 1, cubic...))
	got, measured := predict(t, profile, 20)
	require.InEpsilon(t, weights+20*row+20*20*20*row, measured.Peak, scalars)
	require.Equal(t, measured.Peak, got.High)
	require.Less(t, got.Low, got.Peak)
	require.Len(t, profile.Irregular, 1)
	require.Equal(t, "aten::repeat", profile.Irregular[0].Operator)
}

func TestRefiningRunsMoreOnlyForAWideRange(t *testing.T) {
	largestRun := func(profile *fit.Profile, batch int) int {
		require.NoError(t, profile.Refine(t.Context(), batch))
		return profile.Measured[len(profile.Measured)-1].Batch
	}
	require.Equal(t, 4, largestRun(measure(t, options(t, fixture.CPU(t), 1)), 1000))

	wide := measure(t, options(t, fixture.CPU(t), 1, cubic...))
	require.Equal(t, []int{4, 16, 32, 32}, []int{largestRun(wide, 16), largestRun(wide, 17), largestRun(wide, 40), largestRun(wide, 40)})
	require.Len(t, wide.Measured, 6)
}

func TestLargestBatchMeetsTheBudget(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		budget := int64(32 * mib)
		if device.IsCUDA() {
			budget *= 8
		}
		profile := measure(t, options(t, device, 8))
		limit := profile.Largest(budget)
		if !device.IsCUDA() {
			require.EqualValues(t, (budget-weights)/(3*row), limit.Batch)
		}
		_, measured := predict(t, profile, limit.Batch)
		require.InEpsilon(t, budget, measured.Peak, 0.03)
		require.Greater(t, limit.Capped, limit.Batch*3/4)
		_, err := profile.Verify(t.Context(), limit.Capped, budget)
		require.NoError(t, err)
		_, err = profile.Verify(t.Context(), limit.Batch*11/10, budget)
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		fixture.RequireNothingHeld(t, device)

		require.Equal(t, fit.Limit{Budget: weights}, profile.Largest(weights))
		require.Equal(t, fit.MaxBatch, profile.Largest(1<<63-1).Batch)
		_, err = profile.Predict(0)
		require.ErrorIs(t, err, torchbind.ErrArgument)
	})
}

func TestRefusedBatches(t *testing.T) {
	device := fixture.CPU(t)
	_, err := fit.Measure(t.Context(), options(t, device, 8, "x = torch.view(x, [8, 256])"))
	require.ErrorIs(t, err, fit.ErrFixedBatch)
	require.ErrorContains(t, err, "shape '[8, 256]' is invalid")

	pairs := "x = torch.view(torch.view(x, [-1, 512]), [-1, 256])"
	_, err = fit.Measure(t.Context(), options(t, device, 3, pairs))
	require.ErrorIs(t, err, torchbind.ErrTorch)
	require.NotErrorIs(t, err, fit.ErrFixedBatch)
	profile := measure(t, options(t, device, 2, pairs))
	require.Equal(t, []int{1, 3}, profile.Refused)
	got, _ := predict(t, profile, 100)
	require.EqualValues(t, weights+3*100*row, got.Peak)
	fixture.RequireNothingHeld(t, device)
}

func TestTenTimesTheBatch(t *testing.T) {
	device := fixture.GPU(t)
	for _, model := range fixture.Benchmarks(t) {
		if model.Name != "image_resnet50" && model.Name != "text_bert_base" {
			continue
		}
		for _, base := range []int{1, 2, 4, 7, 16} {
			t.Run(fmt.Sprint(model.Name, "/", base), func(t *testing.T) {
				profile := measure(t, fit.Options{Device: device.String(), Path: model.Path, Arguments: func(m torchbind.Method) ([]any, error) {
					arguments, err := inputspec.Arguments(model.Inputs, m, 0)
					require.NoError(t, err)
					batch, err := inputspec.NewBatch(arguments, nil)
					require.NoError(t, err)
					return batch.At(base)
				}})
				require.NoError(t, profile.Refine(t.Context(), 10*base))
				got, measured := predict(t, profile, 10*base)
				t.Logf("from batches up to %d: predicted %.1f MiB (%.1f to %.1f), measured %.1f",
					profile.Measured[len(profile.Measured)-1].Batch, float64(got.Peak)/mib,
					float64(got.Low)/mib, float64(got.High)/mib, float64(measured.Peak)/mib)
				require.InEpsilon(t, measured.Peak, got.Peak, 0.05)
			})
		}
	}
}

func TestHiddenWeightsCountInThePeak(t *testing.T) {
	const packed, perSample = 2048 * 2048, 4 * 2048 // a byte for each weight, and a float32 for each feature
	device, c := fixture.CPU(t), fixture.FromZoo(t, "quantized")
	profile := measure(t, fit.Options{Device: "cpu", Path: c.Path, Arguments: func(torchbind.Method) ([]any, error) {
		return []any{torchbind.FromSlice(make([]float32, 8), 1, 8)}, nil
	}})
	got, measured := predict(t, profile, 1)
	require.InEpsilon(t, packed, got.Peak, 0.03)
	require.InEpsilon(t, packed, measured.Peak, 0.03)
	require.Zero(t, profile.Largest(packed).Batch)

	limit := profile.Largest(2 * packed)
	require.Less(t, limit.Batch, packed/perSample/2) // a layer's input and its result
	_, err := profile.Verify(t.Context(), limit.Cautious, limit.Budget)
	require.NoError(t, err)
	_, err = profile.Verify(t.Context(), limit.Batch*3/2, limit.Budget)
	require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
	fixture.RequireNothingHeld(t, device)
}
