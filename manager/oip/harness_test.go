package oip_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
	"github.com/torchmem/torchmem/torchbind"
)

type (
	files  = oiptest.Files
	server = oiptest.Server
)

func start(t *testing.T, f files) *server {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	return oiptest.Start(t, f, oip.Options{})
}

func fp32(name string, values []float32, shape ...int64) oip.Tensor {
	return oiptest.Tensor(name, "FP32", values, shape...)
}

func int64s(name string, values []int64, shape ...int64) oip.Tensor {
	return oiptest.Tensor(name, "INT64", values, shape...)
}

func infer(t *testing.T, s *server, model string, inputs ...oip.Tensor) ([]oip.Tensor, error) {
	response, err := s.Infer(t.Context(), oip.Request{Model: model, Inputs: inputs})
	return response.Outputs, err
}

func mustInfer(t *testing.T, s *server, model string, inputs ...oip.Tensor) []oip.Tensor {
	t.Helper()
	outputs, err := infer(t, s, model, inputs...)
	require.NoError(t, err)
	return outputs
}

func configured(t *testing.T, model, config string) files {
	return files{"m/1/model.pt": oiptest.Model(t, model), "m/config.pbtxt": []byte(config)}
}

// A net is a synthetic model and its file.
type net struct {
	fixture.Model
	file []byte
}

func newNet(t *testing.T, seed uint64, counter bool) net {
	model := fixture.Synthetic(t, fixture.Spec{Seed: seed, Layers: 2, Width: 64, Counter: counter})
	file, err := os.ReadFile(model.Path)
	require.NoError(t, err)
	return net{model, file}
}

// damaged has a sound directory and a flipped bit in its first weight.
func (n net) damaged() []byte {
	file := append([]byte{}, n.file...)
	file[1000] ^= 1
	return file
}

func (n net) request(model, version string) oip.Request {
	x := oip.Tensor{Name: "INPUT__0", Datatype: "FP32", Shape: []int64{1, 64}, Data: n.Input(1, 0).Bytes()}
	return oip.Request{Model: model, Version: version, Inputs: []oip.Tensor{x}}
}

func (n net) gave(response oip.Response) error {
	return fixture.Compare(response.Outputs[0].Torch(), n.Want(n.Input(1, 0)), 1e-4)
}

// answers requires that a request gets this model's answer.
func (n net) answers(t *testing.T, s *server, model, version string) oip.Response {
	t.Helper()
	response, err := s.Infer(t.Context(), n.request(model, version))
	require.NoError(t, err)
	require.NoError(t, n.gave(response))
	return response
}

// count calls a model with a counter, and gives how many calls its state has seen.
func (n net) count(t *testing.T, s *server, model string) int {
	t.Helper()
	return int(n.answers(t, s, model, "").Outputs[1].Torch().Float64s()[0])
}

// scan lets two scans agree.
func scan(t *testing.T, s *server) {
	require.NoError(t, s.Scan())
	require.NoError(t, s.Scan())
}

// age makes a file look long finished, so that no request waits for its writer.
func age(t *testing.T, path string) {
	then := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(path, then, then))
}

func index(s *server) (lines []string) {
	for _, entry := range s.Index(false) {
		lines = append(lines, entry.Name+" "+entry.Version+" "+entry.State)
	}
	return lines
}

func registered(s *server) (names []string) {
	for _, model := range s.Engine.Stats().Models {
		names = append(names, model.Name)
	}
	return names
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}

func TestMain(m *testing.M) {
	_, _ = torchbind.OpenDevice("cpu") // its goroutines last, and are no leak
	os.Exit(m.Run())
}
