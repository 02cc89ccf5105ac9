package torchbind_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func TestWeightsArriveBitForBit(t *testing.T) {
	const mib = 1 << 20
	spec, foldable := fixture.Spec{Layers: 1, Width: 16, Rows: 300_000}, int64(0) // a table that ends inside a page
	for _, pattern := range fixture.BitPatterns(5*mib/4 + 128) {
		if spec.Cargo = append(spec.Cargo, pattern.Words...); pattern.Folds {
			foldable += 5 * mib
		}
	}
	spec.Methods = "  def unload(self: __torch__.Synthetic) -> Tensor:\n    return torch.clone(self.cargo)\n"
	want, err := binary.Append(nil, binary.LittleEndian, spec.Cargo)
	require.NoError(t, err)
	file, err := torchbind.OpenFile(fixture.Synthetic(t, spec).Path)
	require.NoError(t, err)
	defer file.Close()
	none, err := torchbind.NewArguments()
	require.NoError(t, err)

	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		lane, err := device.NewLane(0)
		require.NoError(t, err)
		defer lane.Close()
		for _, options := range []torchbind.PagingOptions{{}, {MovableWeights: true}, {Uncompressed: true}} {
			t.Run(fmt.Sprintf("%+v", options), func(t *testing.T) {
				options.HostCopy, options.Poison = true, true
				model, err := device.LoadPaged(t.Context(), file, options)
				require.NoError(t, err)
				defer model.Close()
				if options.Uncompressed || !device.IsCUDA() {
					require.Zero(t, model.Compression())
				} else {
					require.InEpsilon(t, foldable/8, model.Compression(), 0.35) // pages that straddle two patterns may not fold
				}
				arrives := func() {
					require.NoError(t, model.SwapIn(t.Context()))
					got, err := lane.Run(t.Context(), torchbind.Call{Model: model, Method: "unload", Arguments: none, Interpret: true})
					require.NoError(t, err)
					require.True(t, bytes.Equal(want, got.(*torchbind.Tensor).Bytes()))
				}
				arrives()
				require.NoError(t, model.Trim(model.Footprint().Step))
				arrives()
				if model.Footprint().Tables > 0 {
					require.NoError(t, model.PlaceTables(true))
					require.NoError(t, model.Extend(model.Footprint().Step))
					arrives()
				}
			})
		}
	})
}
