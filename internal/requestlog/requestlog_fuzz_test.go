package requestlog

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{clean, "a\nb # c\n", "title\nmodel;time;bytes\n\"a\";2025-01-31 09:30:00,5;1,5GB\n", "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		requests, err := parse(strings.NewReader(text))
		if err != nil {
			return
		}
		require.Zero(t, requests[0].At)
		var last time.Duration
		for _, r := range requests {
			require.NotEmpty(t, r.Model)
			require.True(t, r.At >= last && r.Bytes >= 0 && r.Run >= 0, "%+v", r)
			last = r.At
		}
	})
}
