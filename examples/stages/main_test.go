package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWalkEndsWithNothingHeld(t *testing.T) {
	var out strings.Builder
	require.NoError(t, walk(t.Context(), &out, "cpu", "two_heads.pt"))
	require.Contains(t, out.String(), "output float32[64x10]\n  output float32[64x1x16x16]")
	require.Regexp(t, `release +allocated +0 +peak +0 +reserved +0\n$`, out.String())
}
