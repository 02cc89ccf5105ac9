package oip_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
	"github.com/torchmem/torchmem/torchbind"
)

// patient batches leave only when they are full, so no test depends on time.
const patient = "max_batch_size: 4 dynamic_batching {max_queue_delay_microseconds: 3600000000 "

// send starts a request, and gives a function that waits for its result.
func send(ctx context.Context, s *server, inputs ...oip.Tensor) func() ([]oip.Tensor, error) {
	var response oip.Response
	var err error
	var done sync.WaitGroup
	done.Go(func() { response, err = s.Infer(ctx, oip.Request{Model: "m", Inputs: inputs}) })
	return func() ([]oip.Tensor, error) {
		done.Wait()
		return response.Outputs, err
	}
}

// lookUp sends one row of ids. What it gives requires their answer, from a batch of so many rows.
func lookUp(t *testing.T, s *server, ids ...int64) func(rows int64) {
	result := send(t.Context(), s, int64s("ids", ids, 1, int64(len(ids))))
	return func(rows int64) {
		t.Helper()
		outputs, err := result()
		require.NoError(t, err)
		var want []float32
		for _, id := range ids {
			want = append(want, float32(10*id))
		}
		assert.Equal(t, []oip.Tensor{fp32("OUTPUT__0", want, 1, int64(len(ids))), int64s("OUTPUT__1", []int64{rows}, 1, 1)}, outputs)
	}
}

func queued(t *testing.T, s *server, count int) {
	t.Helper()
	eventually(t, func() bool { return s.Queued("m") == count })
}

func TestRequestsOfOneShapeAreJoined(t *testing.T) {
	s := start(t, configured(t, "lookup", patient+"}"))
	var checks []func(int64)
	for i := range int64(8) {
		checks = append(checks, lookUp(t, s, i), lookUp(t, s, i+20, i+40))
	}
	for _, check := range checks {
		check(4)
	}
	assert.EqualValues(t, 4, s.Engine.Stats().Calls)
}

func TestAPreferredSizeEndsTheDelay(t *testing.T) {
	s := start(t, configured(t, "lookup", patient+"preferred_batch_size: [2, 4]}"))
	first, second := lookUp(t, s, 1), lookUp(t, s, 2)
	first(2)
	second(2)
}

func TestWithoutADelayRequestsGatherWhileTheModelIsBusy(t *testing.T) {
	s := start(t, configured(t, "lookup", "max_batch_size: 4 dynamic_batching {}"))
	entered, resume := make(chan bool, 2), make(chan bool)
	s.Engine.BeforeInfer = func() error {
		entered <- true
		<-resume
		return nil
	}
	first := lookUp(t, s, 1)
	<-entered
	second, third := lookUp(t, s, 2), lookUp(t, s, 3)
	queued(t, s, 2)
	close(resume)
	first(1)
	second(2)
	third(2)
}

func TestABadRequestFailsAlone(t *testing.T) {
	s := start(t, configured(t, "lookup", patient+"}"))
	first, second := lookUp(t, s, 1), lookUp(t, s, 2)
	_, err := infer(t, s, "m", int64s("ids", []int64{3, 100}, 2, 1))
	assert.ErrorIs(t, err, torchbind.ErrTorch)
	first(1)
	second(1)
}

func TestACancelledRequestLeavesAloneAndTheQueueIsBounded(t *testing.T) {
	s := start(t, configured(t, "lookup", patient+"default_queue_policy {max_queue_size: 2}}"))
	ctx, cancel := context.WithCancel(t.Context())
	stays, leaves := lookUp(t, s, 1), send(ctx, s, int64s("ids", []int64{2}, 1, 1))
	queued(t, s, 2)
	_, err := infer(t, s, "m", int64s("ids", []int64{3}, 1, 1))
	assert.ErrorIs(t, err, manager.ErrQueueFull)
	cancel()
	_, err = leaves()
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, fp32("OUTPUT__0", []float32{40, 50, 60}, 3, 1), mustInfer(t, s, "m", int64s("ids", []int64{4, 5, 6}, 3, 1))[0])
	stays(4)
}

func TestStringsAreJoined(t *testing.T) {
	s := start(t, configured(t, "words", patient+`} output {name: "loud" data_type: TYPE_STRING dims: -1}`))
	first := send(t.Context(), s, oiptest.Strings("words", []string{"a", "bbb"}, 1, 2))
	second := mustInfer(t, s, "m", oiptest.Strings("words", []string{"", "c", "dd", "e", "f", "g"}, 3, 2))
	assert.Equal(t, []oip.Tensor{oiptest.Strings("loud", []string{"!", "c!", "dd!", "e!", "f!", "g!"}, 3, 2)}, second)
	outputs, err := first()
	require.NoError(t, err)
	assert.Equal(t, []oip.Tensor{oiptest.Strings("loud", []string{"a!", "bbb!"}, 1, 2)}, outputs)
	assert.EqualValues(t, 1, s.Engine.Stats().Calls)
}

func TestAnOutputWithoutTheBatchDimensionIsNeverShared(t *testing.T) {
	s := start(t, configured(t, "total", patient+"}"))
	first := send(t.Context(), s, fp32("x", []float32{1, 2}))
	assert.Equal(t, []float64{7}, mustInfer(t, s, "m", fp32("x", []float32{3, 4}))[0].Torch().Float64s())
	outputs, err := first()
	require.NoError(t, err)
	assert.Equal(t, []float64{3}, outputs[0].Torch().Float64s())
	assert.Contains(t, s.Log.String(), "lacks the batch dimension")
}

func TestAModelWithStateIsNotBatched(t *testing.T) {
	n := newNet(t, 1, true)
	s := start(t, files{"m/1/model.pt": n.file, "m/config.pbtxt": []byte(patient + "}")})
	assert.Equal(t, 1, n.count(t, s, "m"))
	assert.Contains(t, s.Log.String(), "not honoured for a model with state")
}

// A detector gives a list with an item for each image. If each had as many rows as the batch, they would be split wrongly.
func TestListsOfTensorsAreNotBatched(t *testing.T) {
	s := start(t, configured(t, "detector", "max_batch_size: 2 dynamic_batching {max_queue_delay_microseconds: 3600000000}"))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := s.Infer(ctx, oip.Request{Model: "m", Inputs: []oip.Tensor{fp32("images", []float32{1, 2}, 1, 2)}})
	require.NoError(t, err)
}
