package requestlog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const clean = "time,model,bytes,run_ms\n10,a,102760448,2.5\n11.5,é b,,\n"

func TestEachFormReadsAsTheCleanOne(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":      clean,
		"Windows":    "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":     wide,
		"semicolons": "sep=;\nTime;MODEL;Bytes;Run ms\n10;a;98 MiB;2,5\n;;;\n11,5;é b\n",
		"untidy":     "Monday's log\n\n# a \"note\nrun_ms, who, \"model\", bytes , time,\n2.5, \"x,y\", a ,98MiB,10\n  # more\n,,é b,,11.5",
		"exported":   "time,model,bytes,run_ms\n10,a,\"102,760,448\",2.5\n11.5,é b,NULL,NaN\n",
		"joined":     "time,model,bytes,run_ms\n11.5,é b\ntime,model,bytes,run_ms\n10,a,102760448.0,2.5\n",
		"dates":      "time,model,bytes,run_ms\n2025-01-31T23:59:59Z,a,98MiB,2.5\n2025-02-01 01:00:00.5+01,é b\n",
		"Unix times": "time,model,bytes,run_ms\n1738367999.1,a,98MiB,2.5\n1738368000.6,é b\n",
	} {
		got, err := parse(strings.NewReader(text))
		require.NoError(t, err, name)
		require.Equal(t, []Request{{"a", 0, 98 << 20, 2500 * time.Microsecond}, {"é b", 1500 * time.Millisecond, 0, 0}}, got, name)
	}
}

func TestAListKeepsItsOrder(t *testing.T) {
	for _, text := range []string{"b\nmodel\na.0\n", "# seed 1\r\n b # hot, very\r\n\r\n\"model\",\r\na.0;", "Model\nb\nmodel\na.0"} {
		got, err := parse(strings.NewReader(text))
		require.NoError(t, err, text)
		require.Equal(t, []Request{{Model: "b"}, {Model: "model"}, {Model: "a.0"}}, got, text)
	}
}

func TestEqualTimesKeepTheirOrder(t *testing.T) {
	const letters = "zyxwvutsrqponmlkjihgfedcb"
	got, err := parse(strings.NewReader("model,time\n" + strings.Join(strings.Split(letters, ""), ",5\n") + ",5\na,-1\n"))
	require.NoError(t, err)
	var order string
	for _, request := range got {
		order += request.Model
	}
	require.Equal(t, "a"+letters, order)
	require.Equal(t, 6*time.Second, got[1].At)
}

func TestMistakesNameTheirLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\nmodel\n":                        "no requests",
		"when,name\n1,a\n":                          "line 1: it has several columns, but no header",
		"a\nb\t2\n":                                 "line 2: it has several columns",
		"model\na\nmodel\n":                         `line 3: "model" is both the header and a request`,
		"model,Model\na,b\n":                        "line 1: two columns are called model",
		"model,time\na,1,5\n":                       "line 2: it has 3 cells, and the header has 2",
		"model,time\n,1\n":                          "line 2: it names no model",
		"model,time\n\na,\n":                        `line 3: the time "" is neither`,
		"model,time\na,01/02/2024\n":                `line 2: the time "01/02/2024" is neither`,
		"model,time\na,1738367999100\n":             "if it counts milliseconds",
		"model,time\na,1\nb,2025-01-31T00:00:00Z\n": "line 3: the time \"2025-01-31T00:00:00Z\" is a date with a zone, and the first is a number",
		"model,time\na,0\nb,9e10\n":                 "more than 100 years",
		"model,bytes\na,\"1,5GiB\"\n":               `line 2: the bytes "1,5GiB" are not a size`,
		"model,bytes\na,1.5\n":                      "not a size",
		"model,run_ms\na,-1\n":                      `line 2: the run_ms "-1"`,
		"model,time\n\"a,1\n":                       "line 2",
		"caf\xe9\n":                                 "save the log as UTF-8",
		strings.Repeat("a", 2000):                   "longer than 1024 bytes",
	} {
		_, err := parse(strings.NewReader(text))
		require.ErrorContains(t, err, want, text)
	}
}

func TestReadRefusesAHugeFileUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.csv")
	require.NoError(t, os.WriteFile(path, []byte(clean), 0o600))
	got, err := Read(path)
	require.NoError(t, err)
	require.Len(t, got, 2)

	require.NoError(t, os.Truncate(path, MaxBytes+1))
	_, err = Read(path)
	require.ErrorIs(t, err, errTooLarge)
	require.ErrorContains(t, err, path)
}
