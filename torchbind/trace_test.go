package torchbind_test

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

const spikySource = "tools/fixtures/memory.py"

// markedLine finds a line of the spiky models' Python.
func markedLine(t *testing.T, mark string) torchbind.Frame {
	t.Helper()
	source, err := os.ReadFile("../" + spikySource)
	require.NoError(t, err)
	before, _, found := strings.Cut(string(source), "# mark: "+mark)
	require.True(t, found, mark)
	return torchbind.Frame{File: spikySource, Line: 1 + strings.Count(before, "\n"), Function: "forward"}
}

func openModel(t *testing.T, device *torchbind.Device, path string) *torchbind.Model {
	t.Helper()
	model, err := device.Load(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func startTrace(t *testing.T, device *torchbind.Device, options torchbind.TraceOptions) *torchbind.Trace {
	t.Helper()
	trace, err := device.StartTrace(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, trace.Close()) })
	return trace
}

func onesOf(rows int) *torchbind.Tensor {
	return torchbind.FromSlice(slices.Repeat([]float32{1}, rows*64), rows, 64)
}

func ofKind(events []torchbind.Event, kind torchbind.EventKind) []torchbind.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e torchbind.Event) bool { return e.Kind != kind })
}

// liveBytes sums what the events requested and did not free, by purpose.
func liveBytes(events []torchbind.Event) map[torchbind.Purpose]int64 {
	live := map[uint64]torchbind.Event{}
	for _, e := range events {
		switch e.Kind {
		case torchbind.EventAlloc:
			live[e.Address] = e
		case torchbind.EventFree:
			delete(live, e.Address)
		}
	}
	sums := map[torchbind.Purpose]int64{}
	for _, e := range live {
		sums[e.Purpose] += e.Requested
	}
	return sums
}

func TestSitesNameTheOperatorModuleAndLine(t *testing.T) {
	defer func() {
		require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { s.Executor = torchbind.Profiling }))
	}()
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		for name, executor := range map[string]torchbind.Executor{"profiling": torchbind.Profiling, "bare": torchbind.Interpreter} {
			for _, form := range []string{"scripted", "traced"} {
				t.Run(name+"/"+form, func(t *testing.T) {
					require.NoError(t, torchbind.Configure(func(s *torchbind.Settings) { s.Executor = executor }))
					checkSites(t, device, openModel(t, device, "testdata/spiky_"+form+".pt"))
				})
			}
		}
	})
}

func checkSites(t *testing.T, device *torchbind.Device, model *torchbind.Model) {
	trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
	var first *torchbind.Site
	for call := range 4 { // the profiling executor changes its code twice
		_, err := model.Call(t.Context(), onesOf(32))
		require.NoError(t, err)
		tensors := slices.DeleteFunc(ofKind(trace.Drain(), torchbind.EventAlloc), func(e torchbind.Event) bool {
			return e.Purpose != torchbind.PurposeOperator
		})
		spike := slices.MaxFunc(tensors, func(a, b torchbind.Event) int { return cmp.Compare(a.Bytes, b.Bytes) })
		require.EqualValues(t, 1000*32*64*4, spike.Requested)
		require.NotNil(t, spike.Site)
		first = cmp.Or(first, spike.Site)
		require.Same(t, first, spike.Site)
		require.Equal(t, &torchbind.Site{Operator: "aten::repeat", Module: "body.blocks.1", Frames: []torchbind.Frame{
			markedLine(t, "spike"), markedLine(t, "block"), markedLine(t, "body"),
		}}, spike.Site)

		layer, last := tensors[0].Site, tensors[len(tensors)-1].Site
		require.Equal(t, []string{"aten::linear", "body.blocks.0.fc"}, []string{layer.Operator, layer.Module})
		require.Equal(t, "torch/nn/modules/linear.py", layer.Frames[0].File)
		require.Equal(t, markedLine(t, "layer"), layer.UserFrame())
		require.Equal(t, markedLine(t, "fused"), last.UserFrame(), "call %d", call)
		require.Equal(t, []string{"aten::tanh", "body.blocks.2"}, []string{last.Operator, last.Module})
	}
}

func TestReplayingEventsGivesTheStatistics(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.RequireReleased(t, device)
		require.NoError(t, device.ResetPeakStats())
		trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
		model := openModel(t, device, "testdata/spiky_traced.pt")
		var group sync.WaitGroup
		for worker := range 3 {
			group.Go(func() {
				for i := range 8 { // odd sizes, so that blocks are reused unsplit
					result, err := model.CallOnDevice(t.Context(), "forward", onesOf(1+(7*i+11*worker)%23))
					assert.NoError(t, err)
					torchbind.CloseAll(result)
				}
			})
		}
		group.Wait()
		require.NoError(t, device.EmptyCache())
		kept, err := device.Upload(t.Context(), onesOf(5001))
		require.NoError(t, err)
		defer kept.Close()

		events := trace.Drain()
		var got torchbind.Stats
		for _, e := range events {
			got.Allocated += e.Bytes * map[torchbind.EventKind]int64{torchbind.EventAlloc: 1, torchbind.EventFree: -1}[e.Kind]
			got.Reserved += e.Bytes * map[torchbind.EventKind]int64{torchbind.EventSegmentAlloc: 1, torchbind.EventSegmentFree: -1}[e.Kind]
			got.PeakAllocated, got.PeakReserved = max(got.PeakAllocated, got.Allocated), max(got.PeakReserved, got.Reserved)
		}
		s := stats(t, device)
		require.Equal(t, torchbind.Stats{Allocated: s.Allocated, PeakAllocated: s.PeakAllocated, Reserved: s.Reserved, PeakReserved: s.PeakReserved}, got)

		live := liveBytes(events)
		require.Equal(t, device.IsCUDA(), live[torchbind.PurposeWorkspace] > 0, "%v", live)
		delete(live, torchbind.PurposeWorkspace)
		require.GreaterOrEqual(t, live[torchbind.PurposeWeights], int64(3*65*64*4)) // the CPU also holds debug records
		delete(live, torchbind.PurposeWeights)
		require.Equal(t, map[torchbind.Purpose]int64{torchbind.PurposeArgument: 5001 * 64 * 4}, live)
		checkSegments(t, device, events[len(events)-1])
	})
}

func checkSegments(t *testing.T, device *torchbind.Device, live torchbind.Event) {
	segments, err := device.Segments()
	require.NoError(t, err)
	var reserved, blocks, allocated, found int64
	for _, segment := range segments {
		reserved += segment.Size
		for _, block := range segment.Blocks {
			blocks += block.Size
			if block.Address == live.Address {
				found = block.Requested
			}
			if block.Live && device.IsCUDA() {
				allocated += block.Size
			} else {
				allocated += block.Requested
			}
		}
	}
	s := stats(t, device)
	require.Equal(t, []int64{s.Reserved, s.Reserved, s.Allocated, live.Requested}, []int64{reserved, blocks, allocated, found})
}

func TestScratchIsFreedWithinItsOperator(t *testing.T) {
	device := fixture.GPU(t)
	trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
	scratches := 0
	fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) {
		_, err := openModel(t, device, c.Path).CallMethod(t.Context(), c.Calls[0].Method, c.Calls[0].Args...)
		require.NoError(t, err)
		open := map[uint64]*torchbind.Site{}
		for _, e := range trace.Drain() {
			switch e.Kind {
			case torchbind.EventFree:
				delete(open, e.Address)
			case torchbind.EventAlloc:
				for _, site := range open {
					require.Same(t, site, e.Site)
				}
				if e.Purpose == torchbind.PurposeScratch {
					open[e.Address] = e.Site
					scratches++
				}
			}
		}
		require.Empty(t, open)
	})
	require.Positive(t, scratches)
}

func TestARefusalNamesTheSiteThatAsked(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		model := openModel(t, device, "testdata/spiky_scripted.pt")
		trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
		require.NoError(t, device.EmptyCache())
		require.NoError(t, device.SetMemoryCap(128*mib))
		defer func() { require.NoError(t, device.SetMemoryCap(torchbind.NoCap)) }()
		_, err := model.Call(t.Context(), onesOf(1024))
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		refusals := ofKind(trace.Drain(), torchbind.EventOutOfMemory)
		require.Len(t, refusals, 1)
		require.EqualValues(t, 1000*1024*64*4, refusals[0].Requested)
		require.Equal(t, markedLine(t, "spike"), refusals[0].Site.UserFrame())
	})
}

func TestTracesAreBoundedAndIndependent(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		_, err := device.StartTrace(torchbind.TraceOptions{Capacity: -1})
		require.ErrorIs(t, err, torchbind.ErrArgument)
		model := openModel(t, device, "testdata/spiky_scripted.pt")
		small := startTrace(t, device, torchbind.TraceOptions{Capacity: 5})
		full := startTrace(t, device, torchbind.TraceOptions{Sites: true})
		_, err = model.Call(t.Context(), onesOf(1))
		require.NoError(t, err)
		all, some := full.Drain(), small.Drain()
		require.Len(t, some, 5)
		require.EqualValues(t, len(all)-5, small.Dropped())
		require.Zero(t, full.Dropped())
		for i, e := range some {
			all[i].Site = nil
			require.Equal(t, all[i], e)
		}

		require.NoError(t, full.Close())
		_, err = model.Call(t.Context(), onesOf(1))
		require.NoError(t, err)
		require.Empty(t, full.Drain())
		require.Len(t, small.Drain(), 5)
	})
}
