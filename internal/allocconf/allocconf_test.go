package allocconf

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEnvironKeepsOtherOptions(t *testing.T) {
	t.Setenv(cudaOptions, "")
	for given, kept := range map[string]string{"": "", "expandable_segments:True": "", "a:1, expandable_segments : False,b:2": "a:1,b:2,"} {
		t.Setenv(generalOptions, given)
		require.Equal(t, strings.HasSuffix(given, "True"), Expandable())
		require.Contains(t, Environ(true), cudaOptions+"="+kept+"expandable_segments:True")
		require.Contains(t, Environ(false), generalOptions+"="+kept+"expandable_segments:False")
	}
}
