package torchbind_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func requireAnswers(t *testing.T, device *torchbind.Device, model *torchbind.Model, c fixture.Case) {
	t.Helper()
	for _, call := range c.Calls {
		got, err := model.CallMethod(t.Context(), call.Method, call.Args...)
		require.NoError(t, err)
		c.Check(t, device, call, got)
	}
}

func TestRealArchitecturesGivePyTorchsAnswer(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.OnEachZooCase(t, device, func(t *testing.T, c fixture.Case) {
			model := load(t, device, c.Path)
			require.Equal(t, c.Stateful, model.Info().State != "", model.Info().State)
			require.InDelta(t, c.WeightsBytes, model.Info().WeightsBytes, c.WeightsSlack)
			if c.Replayable {
				require.Empty(t, model.Info().Methods[0].NoReplay)
			}
			requireAnswers(t, device, model, c)
		})
	})
}

func TestOtherFilesAreRefusedWithCauseAndCure(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		for _, refusal := range fixture.Refusals(t) {
			t.Run(refusal.Name, func(t *testing.T) {
				_, err := device.Load(t.Context(), refusal.Path)
				refusal.Check(t, err)
			})
		}
		fixture.RequireReleased(t, device)
	})
}

// libtorch warns on each call that has to copy an RNN's weights into cuDNN's flat buffer.
func TestRecurrentWeightsAreNotRepacked(t *testing.T) {
	device := fixture.GPU(t)
	check := func(t *testing.T, c fixture.Case) {
		if !strings.HasPrefix(c.Name, "lstm") && !strings.HasPrefix(c.Name, "gru") && !strings.HasPrefix(c.Name, "packed") {
			return
		}
		t.Run(c.Name, func(t *testing.T) {
			warnings := captureStderr(t, func() { requireAnswers(t, device, load(t, device, c.Path), c) })
			require.NotContains(t, warnings, "contiguous chunk of memory")
		})
	}
	for name, cases := range map[string]func(testing.TB) []fixture.Case{"checked in": fixture.Cases, "zoo": fixture.Zoo} {
		t.Run(name, func(t *testing.T) {
			for _, c := range cases(t) {
				check(t, c)
			}
		})
	}
}

// captureStderr gives what the process, C++ included, writes to its standard error during work.
func captureStderr(t *testing.T, work func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer file.Close()
	original, err := syscall.Dup(syscall.Stderr)
	require.NoError(t, err)
	defer func() {
		require.NoError(t, syscall.Dup3(original, syscall.Stderr, 0))
		require.NoError(t, syscall.Close(original))
	}()
	require.NoError(t, syscall.Dup3(int(file.Fd()), syscall.Stderr, 0))
	work()
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(text)
}
