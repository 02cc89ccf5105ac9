package format_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

const (
	mib = 1 << 20
	// base is as high as a GPU's addresses, past what 32 bits hold.
	base = 0x7f00_0000_0000
)

// event takes its address, above base, and its size in MiB.
func event(kind torchbind.EventKind, at uint64, size int64) torchbind.Event {
	return torchbind.Event{Kind: kind, Address: base + at*mib, Requested: size * mib, Bytes: size * mib}
}

func alloc(at uint64, size int64, purpose torchbind.Purpose, site *torchbind.Site) torchbind.Event {
	e := event(torchbind.EventAlloc, at, size)
	e.Purpose, e.Site = purpose, site
	return e
}

// sample loads 40 MiB of weights. Its call takes and frees 8 MiB for a ReLU, then peaks with 16 for a convolution
// and 8 for the ReLU again. Every name ends in suffix.
func sample(suffix string) *report.Report {
	file := "/src/net.py" + suffix
	outer := report.Frame{File: file, Line: 30, Function: "forward"}
	site := func(operator, module string, line int, bytes int64) (report.Site, *torchbind.Site) {
		inner := report.Frame{File: file, Line: line, Function: "step" + suffix}
		return report.Site{
			File: file, Line: line, Operator: operator + suffix, Module: module + suffix, Bytes: bytes,
			Kind: report.Activations, Blocks: 1, Frames: []report.Frame{inner, outer},
		}, &torchbind.Site{
			Operator: operator + suffix, Module: module + suffix, Frames: []torchbind.Frame{torchbind.Frame(inner), torchbind.Frame(outer)},
		}
	}
	conv, convSite := site("aten::conv2d", "body.conv", 12, 16*mib)
	relu, reluSite := site("aten::relu", "body.act", 13, 8*mib)
	call := "call" + suffix
	return &report.Report{
		Version: report.Version, Model: "net.pt" + suffix, Device: "cuda:1", Product: "GPU" + suffix, Libtorch: "2.10" + suffix,
		WeightsBytes: 40 * mib, PeakBytes: 64 * mib, PeakStage: call,
		Stages: []report.Stage{
			{Name: "load", Allocated: 40 * mib, Peak: 40 * mib, Reserved: 40 * mib, Account: report.Account{report.Weights: 40 * mib}},
			{
				Name: call, Allocated: 40 * mib, Peak: 64 * mib, Reserved: 80 * mib, Process: new(int64(199 * mib)),
				Account: report.Account{
					report.Weights: 40 * mib, report.Cached: 40 * mib, report.Kind("new" + suffix): 120 * mib, report.Unattributed: -mib,
				},
			},
		},
		PeakSites: []report.Site{conv, relu},
		PeakRest:  []report.Site{{Kind: report.Weights, Bytes: 40 * mib, Blocks: 1}},
		Growth:    report.Growth{Iterations: 3, BytesPerCall: 8 * mib, Sites: []report.Site{relu}, Allocated: []int64{0, 8 * mib, 16 * mib}},
		WhatIfs:   []report.WhatIf{{Name: "gradients" + suffix, Skipped: "frozen" + suffix}},
		Release:   []report.Release{{Step: "unload" + suffix, Allocated: 40 * mib}},
		Findings:  []report.Finding{{Topic: "leak", Bytes: 8 * mib, Text: "It leaks." + suffix, Cure: "Stop it." + suffix}},
		Timeline: []report.Point{
			{Event: 1, Stage: 0, Live: report.Account{report.Weights: 40 * mib}, Reserved: 40 * mib},
			{Event: 6, Stage: 1, Live: report.Account{report.Weights: 40 * mib, report.Activations: 24 * mib}, Reserved: 80 * mib},
			{Event: 8, Stage: 1, Live: report.Account{report.Weights: 40 * mib}, Reserved: 80 * mib},
		},
		Events: []torchbind.Event{
			event(torchbind.EventSegmentAlloc, 0, 40), alloc(0, 40, torchbind.PurposeWeights, nil),
			event(torchbind.EventSegmentAlloc, 40, 40),
			alloc(40, 8, torchbind.PurposeOperator, reluSite), event(torchbind.EventFree, 40, 8),
			alloc(40, 16, torchbind.PurposeOperator, convSite), alloc(60, 8, torchbind.PurposeOperator, reluSite),
			event(torchbind.EventFree, 40, 16), event(torchbind.EventFree, 60, 8),
		},
	}
}

type encoder func(io.Writer, *report.Report) error

func encode(t *testing.T, write encoder, r *report.Report) []byte {
	var out bytes.Buffer
	require.NoError(t, write(&out, r))
	return out.Bytes()
}

func save(t *testing.T, write encoder, r *report.Report) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, encode(t, write, r), 0o600))
	return path
}
