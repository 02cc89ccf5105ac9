package fit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

// convolution is the trace of one, whose input takes 4 units a sample and its result 2. Its workspace holds a unit of
// weights, a copy of the input, and below batch 16 a copy of the result too.
func convolution(site *torchbind.Site, batch int, unit int64) *timeline {
	n := int64(batch)
	workspace := 1 + 4*n
	if batch < 16 {
		workspace += 2 * n
	}
	t := &timeline{Batch: batch, cuda: true}
	t.read([]torchbind.Event{
		{Kind: torchbind.EventAlloc, Address: 1, Requested: 4 * n * unit, Purpose: torchbind.PurposeArgument},
		{Kind: torchbind.EventAlloc, Address: 2, Requested: 2 * n * unit, Purpose: torchbind.PurposeOperator, Site: site},
		{Kind: torchbind.EventAlloc, Address: 3, Requested: workspace * unit, Purpose: torchbind.PurposeScratch, Site: site},
		{Kind: torchbind.EventFree, Address: 3},
	})
	return t
}

func TestAWorkspaceChangesWithItsAlgorithm(t *testing.T) {
	const unit = 2 << 20
	site, p := &torchbind.Site{Operator: "aten::conv2d"}, &Profile{}
	predict := func(batch int) []int64 {
		p.learn()
		got, err := p.Predict(batch)
		require.NoError(t, err)
		return []int64{got.Low / unit, got.Peak / unit, got.High / unit, got.Workspace / unit}
	}
	for _, batch := range probes(1) {
		p.timelines = append(p.timelines, convolution(site, batch, unit))
	}
	require.Equal(t, []int64{600, 1201, 1201, 601}, predict(100))

	p.timelines = append(p.timelines, convolution(site, 16, unit))
	require.Equal(t, []int64{600, 1001, 1200, 401}, predict(100))
	require.Equal(t, []int64{60, 121, 121, 61}, predict(10))
	require.Empty(t, p.Irregular)
}
