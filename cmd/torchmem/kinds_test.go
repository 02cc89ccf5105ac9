package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// specOf writes an argument as --input takes it, if it can be.
func specOf(t *testing.T, argument any) (spec string, ok bool) {
	switch v := argument.(type) {
	case torchbind.Keyword:
		spec, ok = specOf(t, v.Value)
		return v.Name + "=" + spec, ok
	case *torchbind.Tensor:
		if v.DType() == torchbind.BFloat16 { // NumPy has none
			return "", false
		}
		file, err := os.Create(filepath.Join(t.TempDir(), "input.npy"))
		require.NoError(t, err)
		require.NoError(t, inputspec.WriteNPY(file, v))
		require.NoError(t, file.Close())
		return file.Name(), true
	case float64:
		return strconv.FormatFloat(v, 'e', -1, 64), true
	case nil, bool, int64, string:
		text, err := json.Marshal(v)
		require.NoError(t, err)
		return string(text), true
	}
	return "", false
}

// runFirstCall checks the tensors that `torchmem run` saves for the case's first call.
func runFirstCall(t *testing.T, device *torchbind.Device, c fixture.Case) {
	call, dir := c.Calls[0], t.TempDir()
	args := []string{"run", c.Path, "--device", device.String(), "--method", call.Method, "--save", dir}
	if c.Operators != "" {
		args = append(args, "--operators", c.Operators)
	}
	for _, argument := range call.Args {
		spec, ok := specOf(t, argument)
		if !ok {
			t.Skipf("this test cannot write a %T as --input", argument)
		}
		args = append(args, "--input", spec)
	}
	printed := succeed(t, args...)
	if c.Random {
		require.Contains(t, printed, "result = float32")
		return
	}
	saved := 0
	torchbind.Walk(call.Want, func(path string, leaf any) {
		require.Contains(t, printed, "result"+path+" = ")
		if want, ok := leaf.(*torchbind.Tensor); ok {
			spec, err := inputspec.Parse(filepath.Join(dir, fmt.Sprintf("%d.npy", saved)))
			require.NoError(t, err)
			got, err := spec.Value(0)
			require.NoError(t, err)
			c.Check(t, device, fixture.Call{Want: want}, got)
			saved++
		}
	})
}

func TestRunGivesPyTorchsAnswer(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		run := func(t *testing.T, c fixture.Case) { runFirstCall(t, device, c) }
		fixture.OnEachCase(t, device, run)
		t.Run("zoo", func(t *testing.T) {
			for _, c := range fixture.Zoo(t) { // not OnEachZooCase: --operators must do the loading
				if !c.CPUOnly || !device.IsCUDA() {
					t.Run(c.Name, func(t *testing.T) { run(t, c) })
				}
			}
		})
	})
}

func TestRunRefusesWithCauseAndCure(t *testing.T) {
	for _, refusal := range fixture.Refusals(t) {
		t.Run(refusal.Name, func(t *testing.T) {
			stdout, stderr, status := command(t, "run", refusal.Path, "--input", fmt.Sprint("1x", fixture.RefusalWidth))
			require.Equal(t, 1, status)
			require.Empty(t, stdout)
			refusal.CheckMessage(t, stderr)
		})
	}
}

func TestRunRefusesWrongArguments(t *testing.T) {
	dense, lookup := fixture.Get(t, "mlp").Path, fixture.Get(t, "embedding").Path
	for want, args := range map[string][]string{
		"too many":              {dense, "-i", "2x8", "-i", "2x8"},
		"no argument named 'y'": {dense, "-i", "y=2x8"},
		"same dtype":            {dense, "-i", "2x8:float64"},
		"2x5 and 8x32":          {dense, "-i", "2x5"},
		"out of range":          {lookup, "-i", "[[50]]"},
	} {
		stdout, stderr, status := command(t, append([]string{"run"}, args...)...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}
