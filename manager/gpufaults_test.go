package manager_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

const childVariable = "TORCHMEM_TEST_CHILD"

func child(t *testing.T, value string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(os.Environ(), childVariable+"="+value)
	return cmd
}

// alone reports whether this process exists only for this test. If not, it runs the test in one that does.
func alone(t *testing.T) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	output, err := child(t, "alone").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	t.Logf("%s", output[max(0, len(output)-1000):])
	return false
}

func TestAFatalCUDAErrorIsRecognised(t *testing.T) {
	device := fixture.GPU(t)
	if !alone(t) {
		return
	}
	m, err := manager.New(manager.Config{Device: device.String()})
	require.NoError(t, err)
	names := []string{"mlp", "embedding", "state_buffer", "convnet"}
	for _, name := range names {
		c := fixture.Get(t, name)
		require.NoError(t, m.Register(t.Context(), name, c.Path, manager.WithExample(c.Calls[0].Args...)))
	}
	require.NoError(t, m.Evict(t.Context(), "convnet"))
	require.NoError(t, m.Health())

	// Stock libtorch does not check indices, so this trips an assert on the device.
	c := fixture.Get(t, "embedding")
	stock, err := device.LoadReference(c.Path)
	require.NoError(t, err)
	_, _, err = stock.Call(torchbind.Interpreter, c.Failures[0].Args...)
	require.ErrorIs(t, err, torchbind.ErrDeviceLost)

	for _, name := range names {
		_, err := m.Infer(t.Context(), name, fixture.Get(t, name).Calls[0].Args...)
		require.ErrorIs(t, err, torchbind.ErrDeviceLost, name)
		require.ErrorIs(t, err, m.Health())
	}
	require.ErrorIs(t, m.Close(), torchbind.ErrDeviceLost)
}

// hog takes all but leave bytes of the GPU, and holds them until its input ends.
func hog(t *testing.T, device *torchbind.Device, leave int64) {
	// This model's one layer makes a result the size of its input, with no copy across the bus.
	model, err := device.Load(t.Context(), fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 64}).Path)
	require.NoError(t, err)
	defer model.Close()
	var held []any
	defer func() { torchbind.CloseAll(held) }()
	for _, size := range []int64{256 * mib, 16 * mib} {
		input, err := device.Upload(t.Context(), torchbind.FromSlice(make([]float32, size/4), int(size/4/64), 64))
		require.NoError(t, err)
		for held = append(held, input); ; {
			require.NoError(t, device.EmptyCache())
			free, _, err := device.Memory()
			require.NoError(t, err)
			if free < leave+size {
				break
			}
			output, err := model.CallOnDevice(t.Context(), "forward", input)
			require.NoError(t, err)
			held = append(held, output)
		}
	}
	_, _ = os.Stdout.WriteString("holding\n")
	_, _ = io.ReadAll(os.Stdin)
}

func TestAnotherProcessTakesTheGPUsMemory(t *testing.T) {
	device := fixture.GPU(t)
	if leave, err := strconv.ParseInt(os.Getenv(childVariable), 10, 64); err == nil {
		hog(t, device, leave)
		return
	}
	names := []string{"a", "b", "c", "d", "e", "f"}
	h := start(t, device, manager.Config{Budget: 4096 * mib})
	h.add(names...)
	h.warm(names...)

	cmd := child(t, strconv.Itoa(400*mib))
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	for lines.Scan() && lines.Text() != "holding" {
		t.Log(lines.Text())
	}
	h.call(append(names, names...)...)
	require.Less(t, h.Stats().Available, int64(len(names))*unit(device))
	require.Less(t, len(h.resident()), len(names))

	require.NoError(t, stdin.Close())
	_, _ = io.ReadAll(stdout)
	require.NoError(t, cmd.Wait())
	eventually(t, func() bool { return h.try(t.Context(), "a", 1, 0) == nil && h.Stats().Available == h.Stats().Budget })
	h.call(names...)
	require.Equal(t, names, h.resident())
}

func TestAModelThatCannotBePinnedIsReadFromItsFile(t *testing.T) {
	device := fixture.GPU(t)
	if !alone(t) {
		return
	}
	h := start(t, device, manager.Config{HostBudget: 8192 * mib, Lanes: 1})
	h.addSpec("small", fixture.Spec{Layers: 2, Width: 2048})
	h.addSpec("large", fixture.Spec{Layers: 64, Width: 2048})
	for _, name := range []string{"small", "large"} {
		h.call(name, name, name)
		require.NoError(t, h.EvictTo(t.Context(), name, manager.TierFile))
	}

	self, err := procfs.Self()
	require.NoError(t, err)
	status, err := self.NewStatus()
	require.NoError(t, err)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: status.VmData + 800*mib, Max: unix.RLIM_INFINITY}))

	for range 2 {
		h.warm("large", "small")
		require.Equal(t, []manager.Tier{manager.TierFile, manager.TierHost}, []manager.Tier{h.model("large").Tier, h.model("small").Tier})
	}
	require.Less(t, h.Stats().HostBudget, int64(1024*mib))
}
