package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/internal/servetest"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

// A site is a server of small models. "counter" has state; for "fatal" and "gated", see [rigged].
type site struct {
	*servetest.Server
	servetest.Folder
	t *testing.T
}

func newFolder(t *testing.T) servetest.Folder {
	return servetest.NewFolder(t, map[string]fixture.Spec{
		"plain": {Seed: 1, Layers: 2, Width: 64}, "counter": {Seed: 2, Layers: 2, Width: 64, Counter: true},
		"fatal": {Seed: 3, Layers: 1, Width: 4}, "gated": {Seed: 4, Layers: 1, Width: 4},
	})
}

func startSite(t *testing.T, flags ...string) site {
	folder := newFolder(t)
	return site{servetest.Start(t, os.Args[0], folder.Dir, flags...), folder, t}
}

func (s site) try(protocol, model string) error {
	_, err := s.Call(s.t.Context(), s.Client, protocol, model, 0)
	return err
}

func (s site) count(protocol string) int {
	count, err := s.Call(s.t.Context(), s.Client, protocol, "counter", 0)
	require.NoError(s.t, err)
	return count
}

func (s site) post(path string) {
	_, _, err := s.Client.Do(s.t.Context(), http.MethodPost, path, nil)
	require.NoError(s.t, err)
}

// holdCalls has a call over each protocol wait in the engine. The function lets them go, and gives their errors.
func (s site) holdCalls() func() error {
	var calls errgroup.Group
	for _, protocol := range remote.Protocols {
		calls.Go(func() error { return s.try(protocol, "gated") })
	}
	s.Await(2, "at the gate")
	return func() error {
		require.NoError(s.t, os.WriteFile(filepath.Join(s.Dir, "open"), nil, 0o600))
		return calls.Wait()
	}
}

// A line is one HTTP connection, with no client to open another behind the test's back.
type line struct {
	net.Conn
	responses *bufio.Reader
}

func dial(t *testing.T, address string) line {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return line{conn, bufio.NewReader(conn)}
}

// send gives the response's status and body, or the error.
func (l line) send(request string) string {
	_, _ = io.WriteString(l, request)
	response, err := http.ReadResponse(l.responses, nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Status + " " + string(body)
}

func (l line) get(path string) string {
	return l.send("GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

func running(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestServeWakesOnlyForACall(t *testing.T) {
	s := startSite(t, "--budget=1GiB", "--idle-timeout=200ms")
	for _, path := range []string{"/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/plain/ready", "/metrics", "/status", "/debug/pprof/memory"} {
		_, err := s.Client.Get(t.Context(), path)
		require.NoError(t, err, path)
	}
	s.post("/v2/repository/index")
	var ready pb.ModelReadyResponse
	require.NoError(t, s.Client.Invoke(t.Context(), "ModelReady", &pb.ModelReadyRequest{Name: "plain"}, &ready))
	require.True(t, ready.Ready)
	require.Empty(t, s.Stats().Device)

	for _, protocol := range remote.Protocols {
		require.NoError(t, s.try(protocol, "plain"))
	}
	require.Equal(t, int64(1<<30), s.Stats().Budget)
	require.Equal(t, 2.0, s.Metric(`torchmem_calls_total{outcome="ok"}`))
	require.Eventually(t, func() bool { return s.Stats().Weights == 0 }, time.Minute, 10*time.Millisecond)
	for pid, want := range map[int]bool{s.Process.Pid: false, s.Worker(1): true} {
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		require.NoError(t, err)
		require.Equal(t, want, strings.Contains(string(maps), "libtorch"))
	}

	require.NoError(t, s.Process.Kill())
	require.Eventually(t, func() bool { return !running(s.Worker(1)) }, time.Minute, time.Millisecond)
}

func TestServeFailsAtTheStartWithTheCause(t *testing.T) {
	dir := t.TempDir()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for want, flags := range map[string][]string{
		"--models is missing":           {"--models="},
		"no such file":                  {"--models", filepath.Join(dir, "absent")},
		"or give --trust-network":       {"--http=:0"},
		"TORCHMEM_TOKEN":                {"--grpc=0.0.0.0:0"},
		"give a host and a port":        {"--http=8000"},
		"address already in use":        {"--grpc", taken.Addr().String()},
		"must hold one token":           {"--token-file", os.DevNull},
		"both --tls-cert and --tls-key": {"--tls-key", os.DevNull},
		"failed to find any PEM data":   {"--tls-cert", os.DevNull, "--tls-key", os.DevNull},
		"cannot be negative":            {"--release-after=-1s"},
		"4 times --max-request":         {"--max-in-flight=100MiB"},
		"device is not available":       {"--device=cuda:99"},
		"the limit is 64":               {"--lanes=65"},
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"serve", "--models", dir, "--http=127.0.0.1:0", "--grpc=127.0.0.1:0"}, flags...)...)
		cmd.Env = append(cmd.Environ(), tokenVariable+"=", "GORACE=atexit_sleep_ms=0")
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, 1, cmd.ProcessState.ExitCode(), want)
		assert.Equal(t, 1, strings.Count(string(output), want), "%s: %s", want, output)
	}
}

func TestServeDrains(t *testing.T) {
	s := startSite(t)
	finish := s.holdCalls()
	probe := dial(t, s.HTTP)
	require.Contains(t, probe.get("/v2/health/ready"), "200")
	_, _ = io.WriteString(probe, "GET /v2/health/ready HTTP/1.1\r\n")
	// A terminal, or systemd, signals both processes.
	require.NoError(t, errors.Join(s.Process.Signal(syscall.SIGTERM), syscall.Kill(s.Worker(1), syscall.SIGTERM)))
	s.Await(1, "draining")
	require.Contains(t, probe.send("Host: localhost\r\n\r\n"), "503")
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", s.HTTP)
		return err != nil || conn.Close() != nil
	}, time.Minute, time.Millisecond)
	require.NoError(t, finish())
	require.NoError(t, s.Wait())
	require.Empty(t, s.Logged("--drain-timeout"))

	s = startSite(t, "--drain-timeout=50ms")
	finish = s.holdCalls()
	require.NoError(t, s.Stop())
	require.Error(t, finish())
	s.Await(1, "--drain-timeout has passed")
}

func TestServeOutlivesItsWorker(t *testing.T) {
	s := startSite(t)
	s.post("/v2/repository/models/gated/unload")
	for i, fail := range []func(){
		func() {
			kept := dial(t, s.HTTP)
			require.Contains(t, kept.get("/v2"), "200")
			require.ErrorContains(t, s.try("grpc", "fatal"), "Unavailable")
			require.NoError(t, s.try("grpc", "plain"))
			require.Contains(t, kept.get("/v2/health/ready"), "200")
		},
		func() {
			require.ErrorContains(t, s.try("rest", "fatal"), "503")
			require.NoError(t, s.try("rest", "plain"))
		},
		func() {
			require.NoError(t, syscall.Kill(s.Worker(3), syscall.SIGKILL))
			s.Await(1, "signal: killed")
			s.Client = s.Dial(remote.Credentials{}) // which connects while there is no worker
		},
	} {
		require.Equal(t, []int{1, 2}, []int{s.count("rest"), s.count("grpc")})
		fail()
		for _, protocol := range remote.Protocols {
			require.NoError(t, s.try(protocol, "plain"))
			require.ErrorContains(t, s.try(protocol, "counter"), "state was lost")
			require.ErrorContains(t, s.try(protocol, "gated"), "unloaded")
		}
		require.False(t, running(s.Worker(i+1)))
		require.Equal(t, float64(i+1), s.Metric(`torchmem_worker_restarts_total{cause="failure"}`))
		s.post("/v2/repository/models/counter/load")
	}
	require.NoError(t, s.Stop())
}

func TestServeReleasesWithNoFailedRequest(t *testing.T) {
	const idle = 20 * time.Millisecond
	s := startSite(t, "--release-after="+idle.String())
	kept, unused := dial(t, s.HTTP), dial(t, s.HTTP)
	require.Contains(t, kept.get("/v2"), "200")

	// Health checks, which keep no worker, run throughout. Calls come just as workers make up their minds.
	const workers = 4
	var clients errgroup.Group
	repeat := func(pause func(i int) time.Duration, request func(i int) error) {
		clients.Go(func() error {
			for i := 0; len(s.Logged(`"msg":"serving"`)) < workers; i++ {
				if err := request(i); err != nil {
					return err
				}
				time.Sleep(pause(i))
			}
			return nil
		})
	}
	often := func(i int) time.Duration { return time.Duration(i%5) * time.Millisecond }
	repeat(often, func(int) error {
		_, _, err := s.Client.Do(t.Context(), http.MethodPost, "/v2/repository/index", nil, []byte("{}"))
		return err
	})
	repeat(often, func(int) error {
		return s.Client.Invoke(t.Context(), "ServerReady", &pb.ServerReadyRequest{}, &pb.ServerReadyResponse{})
	})
	repeat(func(i int) time.Duration { return idle + time.Duration(i*13%100)*time.Millisecond }, func(i int) error {
		_, err := s.Call(t.Context(), s.Client, remote.Protocols[i%2], "plain", i)
		return err
	})
	require.NoError(t, clients.Wait())
	require.Contains(t, kept.get("/v2"), "200")
	require.Contains(t, unused.get("/v2"), "200")
	require.False(t, running(s.Worker(workers-1)))
	require.Eventually(t, func() bool { return s.Stats().Device == "" }, time.Minute, 10*time.Millisecond)
	require.Zero(t, s.Metric(`torchmem_worker_restarts_total{cause="failure"}`))
}

func TestServeKeepsStateAndStreamsWhenIdle(t *testing.T) {
	s := startSite(t, "--release-after=200ms", "--budget=1GiB")
	require.Equal(t, 1, s.count("rest"))
	require.NoError(t, s.try("rest", "plain"))
	s.Await(1, "a model holds state")
	require.Eventually(t, func() bool { return s.Metric(`torchmem_model_resident{model="plain"}`) == 0 }, time.Minute, time.Millisecond)
	require.Equal(t, 2, s.count("grpc"))
	require.Equal(t, int64(1<<30), s.Stats().Budget)

	stream, err := s.Client.GRPC.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, rpc.Method("ModelStreamInfer"))
	require.NoError(t, err)
	s.post("/v2/repository/models/counter/unload")
	s.Await(1, "connection is still in use")
	var response pb.ModelStreamInferResponse
	require.NoError(t, errors.Join(stream.SendMsg(&pb.ModelInferRequest{ModelName: "absent"}), stream.RecvMsg(&response)))
	require.Contains(t, response.ErrorMessage, "no such model")
	require.NoError(t, s.try("grpc", "plain"))
	require.Len(t, s.Logged(`"msg":"serving"`), 1)

	require.NoError(t, stream.CloseSend())
	s.Worker(2)
}

func TestServeSaysWhatAFolderWithNoModelsLacks(t *testing.T) {
	servetest.Start(t, os.Args[0], t.TempDir()).Await(1, "NAME/VERSION/model.pt")
}
