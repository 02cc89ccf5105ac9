package manager_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestArchivesOfAnyLayoutSurviveEachTier(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		for layout, repack := range map[string]func(testing.TB, string) string{
			"compressed": fixture.Compressed, "past 4 GiB": fixture.Padded,
		} {
			for _, name := range []string{"convnet", "frozen", "state_buffer"} {
				t.Run(layout+"/"+name, func(t *testing.T) {
					c := fixture.Get(t, name)
					c.Path = repack(t, c.Path)
					h.exercise(t, c, true)
				})
			}
		}
	})
}

// The layers form one chain, which libtorch's interpreter would compile by a recursion as deep.
func TestTenThousandSmallTensors(t *testing.T) {
	if testing.Short() {
		t.Skip("libtorch takes several seconds to compile the model")
	}
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		model := h.addSpec("deep", fixture.Spec{Layers: 10_000, Width: 4})
		for _, tier := range []manager.Tier{manager.TierHost, manager.TierFile} {
			h.call("deep")
			require.NoError(t, h.EvictTo(t.Context(), "deep", tier))
		}
		h.call("deep")
		require.Equal(t, model.Bytes, h.model("deep").WeightsBytes)
	})
}

func TestHiddenWeightsCountAndAreEvicted(t *testing.T) {
	for _, name := range []string{"quantized", "frozen"} {
		t.Run(name, func(t *testing.T) {
			c := fixture.FromZoo(t, name)
			require.Greater(t, c.WeightsBytes, int64(4*mib))
			h := start(t, fixture.CPU(t), manager.Config{Budget: c.WeightsBytes * 3 / 2, DisablePartialEviction: true})
			names := []string{"first", "second"}
			for _, name := range names {
				require.NoError(t, h.Register(t.Context(), name, c.Path))
			}
			for i, call := range c.Calls {
				got, err := h.Infer(t.Context(), names[i%2], call.Args...)
				require.NoError(t, err)
				c.Check(t, h.device, call, got)
				require.Equal(t, []string{names[i%2]}, h.resident())
				require.Zero(t, h.model(names[1-i%2]).DeviceBytes)
				require.GreaterOrEqual(t, h.Stats().Weights, c.WeightsBytes)
				require.LessOrEqual(t, h.Stats().Used, h.Stats().Budget)
			}
		})
	}
}

func TestHiddenWeightsGoBackToTheSystem(t *testing.T) {
	c := fixture.FromZoo(t, "quantized_deep")
	h := start(t, fixture.CPU(t), manager.Config{Budget: c.WeightsBytes * 3 / 2})
	var first int64
	for i := range 12 {
		name := fmt.Sprint(i)
		require.NoError(t, h.Register(t.Context(), name, c.Path, manager.WithExample(c.Calls[0].Args...)))
		resident, err := sysmem.Resident()
		require.NoError(t, err)
		first = cmp.Or(first, resident)
		require.Less(t, resident, first+c.WeightsBytes, "with model %d", i)
	}
}

func TestFrozenWeightsLeaveTheDevice(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		c := fixture.FromZoo(t, "frozen")
		h := start(t, device, manager.Config{})
		require.NoError(t, h.Register(t.Context(), c.Name, c.Path, manager.WithExample(c.Calls[0].Args...)))
		before, err := device.Stats()
		require.NoError(t, err)
		require.NoError(t, h.Evict(t.Context(), c.Name))
		after, err := device.Stats()
		require.NoError(t, err)
		require.GreaterOrEqual(t, before.Paged-after.Paged, c.WeightsBytes)
	})
}

func TestRefusedFilesLeaveOtherModelsWorking(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		x := h.addSpec("sound", fixture.Spec{Layers: 2, Width: fixture.RefusalWidth}).Input(1, 0)
		for _, refusal := range fixture.Refusals(t) {
			t.Run(refusal.Name, func(t *testing.T) {
				refusal.Check(t, h.Register(t.Context(), "sound", refusal.Path))
				// A new name without examples is only loaded by its first call.
				err := h.Register(t.Context(), refusal.Name, refusal.Path)
				if err == nil {
					_, err = h.Infer(t.Context(), refusal.Name, x)
				}
				refusal.Check(t, err)
				require.NoError(t, h.try(t.Context(), "sound", 1, 1))
			})
		}
	})
}

func TestWrongArgumentsFailAlone(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		x := h.addSpec("model", fixture.Spec{Layers: 2, Width: 4}).Input(1, 0)
		for _, bad := range []struct {
			args []any
			kind error
			want string
		}{
			{nil, torchbind.ErrArgument, "argument 'x' is missing"},
			{[]any{x, x}, torchbind.ErrArgument, "too many"},
			{[]any{torchbind.Named("y", x)}, torchbind.ErrArgument, "the schema is forward(x: Tensor)"},
			{[]any{torchbind.FromSlice(make([]float64, 4), 1, 4)}, torchbind.ErrTorch, "same dtype"},
			{[]any{torchbind.FromSlice(make([]float32, 5), 1, 5)}, torchbind.ErrTorch, "1x5 and 4x4"},
		} {
			for range 3 { // enough to reach a capture
				_, err := h.Infer(t.Context(), "model", bad.args...)
				require.ErrorIs(t, err, bad.kind, bad.want)
				require.ErrorContains(t, err, bad.want)
				h.call("model")
			}
		}
	})
}
