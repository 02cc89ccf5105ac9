package format_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/torchmem/torchmem/manager/report/format"
)

func TestASavedReportGivesTheSamePage(t *testing.T) {
	r := sample("é")
	saved, err := json.MarshalIndent(r, "", "  ")
	require.NoError(t, err)
	windows := strings.ReplaceAll(string(saved), "\n", "\r\n") + "\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for name, text := range map[string]string{"plain": string(saved), "CRLF": windows, "BOM": "\uFEFF" + windows, "UTF-16": wide} {
		read, err := format.Read(strings.NewReader(text))
		require.NoError(t, err, name)
		require.Equal(t, string(encode(t, format.HTML, r)), string(encode(t, format.HTML, read)), name)
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	const good = `{"version": 1, "model": "m", "stages": [{"name": "load"}], "added_later": 1}`
	_, err := format.Read(strings.NewReader(good))
	require.NoError(t, err)
	for text, want := range map[string]string{
		" \n":                            "it is empty",
		good[:30]:                        "cut short",
		"PK\x03\x04":                     "not JSON at byte 1",
		good + good:                      "more text follows",
		`[1]`:                            `no "version"`,
		`null`:                           `no "version"`,
		`{"name": "x"}`:                  `no "version"`,
		`{"version": "1.2"}`:             `"version" holds an unexpected string`,
		`{"version": 1}`:                 `lacks "model" or "stages"`,
		`{"version": 1, "stages": true}`: `"stages" holds an unexpected bool`,
	} {
		_, err := format.Read(strings.NewReader(text))
		require.ErrorIs(t, err, format.ErrNotReport, text)
		require.ErrorContains(t, err, want)
	}
	_, err = format.Read(strings.NewReader(`{"stages": {}, "version": 99}`))
	require.ErrorIs(t, err, format.ErrNewer)
	require.ErrorContains(t, err, "version 99")
}
