package track_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/track"
	"github.com/torchmem/torchmem/torchbind"
)

const mib = 1 << 20

func start(t testing.TB, device *torchbind.Device) *track.Tracker {
	t.Helper()
	tracker, err := track.New(device)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, tracker.Close()) })
	return tracker
}

func zeros(t *testing.T, device *torchbind.Device, shape ...int) *torchbind.DeviceTensor {
	t.Helper()
	size, err := torchbind.SizeOf(torchbind.Float32, shape...)
	require.NoError(t, err)
	tensor, err := device.Upload(t.Context(), torchbind.FromBytes(torchbind.Float32, make([]byte, size), shape...))
	require.NoError(t, err)
	t.Cleanup(func() { _ = tensor.Close() })
	return tensor
}

func load(t testing.TB, device *torchbind.Device, path string) *torchbind.Model {
	t.Helper()
	model, err := device.Load(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = model.Close() })
	return model
}

func vggFeatures(t *testing.T) string {
	t.Helper()
	packed, err := os.Open("testdata/vgg19_features.pt.gz")
	require.NoError(t, err)
	defer packed.Close()
	reader, err := gzip.NewReader(packed)
	require.NoError(t, err)
	data, err := io.ReadAll(reader)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "vgg.pt")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// The steps and the figures are those that Pytorch-Memory-Utils publishes.
func TestTheWalkThroughOfPytorchMemoryUtils(t *testing.T) {
	path := vggFeatures(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		tracker := start(t, device)
		images := func(batch int) *torchbind.DeviceTensor {
			return zeros(t, device, batch, 3, 512, 512).SetName(fmt.Sprint("batch", batch))
		}
		tracker.Track()
		load(t, device, path)
		weights := tracker.Track()
		_, forty, _ := images(30), images(40), images(60)
		tracker.Track()
		hundredTwenty, _ := images(120), images(80)
		tracker.Track()
		torchbind.CloseAll([]any{hundredTwenty, forty})
		moved := tracker.Track()

		var totals []string
		for _, mark := range tracker.Report().Marks {
			totals = append(totals, fmt.Sprintf("%.1f", float64(mark.TensorBytes)/mib))
		}
		t.Log("\n", tracker.Report())
		require.Equal(t, []string{"0.0", "76.4", "466.4", "1066.4", "586.4"}, totals)
		require.Equal(t, "  63.0 MiB  7 x float32[512x512x3x3]  vgg.pt:21.weight, vgg.pt:23.weight, vgg.pt:25.weight and 4 more",
			weights.Gained[0].String())
		require.Empty(t, moved.Gained)
		require.Equal(t, []track.Group{
			{DType: "float32", Shape: []int{120, 3, 512, 512}, Count: 1, Bytes: 360 * mib, Names: []string{"batch120"}},
			{DType: "float32", Shape: []int{40, 3, 512, 512}, Count: 1, Bytes: 120 * mib, Names: []string{"batch40"}},
		}, moved.Lost)
		require.EqualValues(t, 480*mib, moved.Peak.Allocated-moved.Now.Allocated)
	})
}

func TestAMarkHasItsCallerAndThePeakSinceTheLast(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.RequireReleased(t, device)
		tracker := start(t, device)
		require.NoError(t, zeros(t, device, 8*mib).Close())
		first := zeros(t, device, 256)
		_, file, line, _ := runtime.Caller(0)
		mark := tracker.Track("two\nlines")
		require.Equal(t, []any{file, line + 1}, []any{mark.File, mark.Line})
		require.Equal(t, []int64{1024, 32 * mib}, []int64{mark.Now.InUse, mark.Peak.InUse})
		require.Contains(t, mark.String(), fmt.Sprintf(`track_test.go:%d "two\nlines": tensors 1.0 KiB`, line+1))

		// A like tensor in the same memory is still another tensor.
		require.NoError(t, first.Close())
		zeros(t, device, 256)
		mark = tracker.Track()
		require.Equal(t, []int64{1024, 1024, 1024}, []int64{mark.Peak.InUse, mark.Gained[0].Bytes, mark.Lost[0].Bytes})

		text, err := json.Marshal(tracker.Report())
		require.NoError(t, err)
		var read track.Report
		require.NoError(t, json.Unmarshal(text, &read))
		require.Equal(t, tracker.Report().String(), read.String())
	})
}

func sum(groups []track.Group) (bytes int64) {
	for _, group := range groups {
		bytes += group.Bytes
	}
	return bytes
}

// Tied weights, views, aliased results and replaced state are all among the cases.
func TestSharedStorageCountsOnce(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) {
			tracker := start(t, device)
			model := load(t, device, c.Path)
			if loaded := tracker.Track(); !device.IsCUDA() { // a GPU leaves shape constants on the host
				require.Equal(t, c.WeightsBytes, loaded.TensorBytes)
			}
			result, err := model.CallOnDevice(t.Context(), c.Calls[0].Method, c.Calls[0].Args...)
			require.NoError(t, err)
			tracker.Track()
			torchbind.CloseAll(result)
			tracker.Track()
			require.NoError(t, model.Close())
			require.Zero(t, tracker.Track().TensorBytes)
			var total int64
			for _, mark := range tracker.Report().Marks {
				total += sum(mark.Gained) - sum(mark.Lost)
				require.Equal(t, mark.TensorBytes, total)
				require.LessOrEqual(t, mark.TensorBytes, mark.Now.InUse)
			}
		})
	})
}

func TestResultsAreNamedByTheirPath(t *testing.T) {
	device, c := fixture.CPU(t), fixture.Get(t, "two_heads")
	model, tracker := load(t, device, c.Path), start(t, device)
	result, err := model.CallOnDevice(t.Context(), "forward", c.Calls[0].Args...)
	require.NoError(t, err)
	defer torchbind.CloseAll(result)
	gained := tracker.Track().Gained
	require.Len(t, gained, 2)
	require.ElementsMatch(t, []string{"output[0]", "output[1]"}, append(gained[0].Names, gained[1].Names...))
}

func TestOnlyTheLatestMarksAreKept(t *testing.T) {
	tracker := start(t, fixture.CPU(t))
	for i := range track.MaxMarks + 2 {
		tracker.Track(fmt.Sprint(i))
	}
	report := tracker.Report()
	require.Equal(t, []any{track.MaxMarks, 2, "2"}, []any{len(report.Marks), report.DroppedMarks, report.Marks[0].Label})
}

func TestANilOrClosedTrackerDoesNothing(t *testing.T) {
	var off *track.Tracker
	require.Zero(t, testing.AllocsPerRun(10, func() {
		off.Track("label")
		off.Stage("outer").Stage("inner").End()
	}))
	require.NoError(t, off.Close())
	require.Empty(t, off.Report().String())

	closed := start(t, fixture.CPU(t))
	running := closed.Stage("running")
	require.NoError(t, closed.Close())
	require.Zero(t, closed.Track())
	require.Nil(t, running.Stage("late"))
	running.End()
	require.Equal(t, 1, closed.Report().Stages[0].Runs)
}
