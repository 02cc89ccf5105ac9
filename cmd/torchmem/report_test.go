package main

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

const spikeModel = "../../manager/report/testdata/spike_traced.pt"

func TestReportFitsItsColumns(t *testing.T) {
	stdout := succeed(t, "report", spikeModel, "-i", "64x256", "--iterations", "5", "--what-if", "all")
	_, tables, _ := strings.Cut(stdout, "\n") // the first line has the user's path
	for line := range strings.SplitSeq(tables, "\n") {
		require.LessOrEqual(t, utf8.RuneCountInString(line), reportColumns, line)
	}
	for _, want := range []string{"tools/planted.py:", "unattributed", "No leak in 5 iterations", "Cure: ", "ran again"} {
		require.Contains(t, stdout, want)
	}
}

func TestReportFailsUnderACapAndSaysWhy(t *testing.T) {
	stdout, stderr, status := command(t, "report", spikeModel, "-i", "64x256", "--cap", "3MiB", "--device", "cpu")
	require.Equal(t, 1, status)
	require.Contains(t, stdout, "Who held the rest")
	require.Regexp(t, `out of memory: tools/planted.py:\d+ \(aten::repeat in suspect\) asked for 4.0 MiB`, stderr)
}

func TestNamesCannotSteerTheTerminal(t *testing.T) {
	require.Equal(t, `…\x1b[2Jé`, tail("module\x1b[2Jé", 9))
}
