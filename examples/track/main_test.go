package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheKeptResultsAreNamed(t *testing.T) {
	report, err := run(t.Context(), "cpu", "../stages/two_heads.pt")
	require.NoError(t, err)
	require.Contains(t, report.String(), "+  768.0 KiB  3 x float32[1024x1x8x8]  result0[1], result1[1], result2[1]\n")
	require.Contains(t, report.String(), "all closed: tensors 0 B, in use 0 B")
	require.EqualValues(t, 3*1024*(8*8+10)*4, report.Stages[0].Stages[0].Change)
}
