// Package servetest gives tests a real `torchmem serve`, and models whose answers they can check.
package servetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/torchbind"
)

// Build builds the command as users get it, without the race detector. It skips the test on a host without Go.
func Build(t *testing.T) string {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs go on PATH")
	}
	binary := filepath.Join(t.TempDir(), "torchmem")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "github.com/torchmem/torchmem/cmd/torchmem").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

// A Folder has synthetic models.
type Folder struct {
	Dir    string
	Models map[string]fixture.Model
}

// NewFolder writes NAME.pt for each spec.
func NewFolder(t *testing.T, specs map[string]fixture.Spec) Folder {
	f := Folder{t.TempDir(), map[string]fixture.Model{}}
	for name, spec := range specs {
		f.Models[name] = fixture.Synthetic(t, spec)
		require.NoError(t, os.Rename(f.Models[name].Path, filepath.Join(f.Dir, name+".pt")))
	}
	return f
}

// Call checks a model's answer to the seed's input. It gives the count of a model that has a Counter.
func (f Folder) Call(ctx context.Context, client *remote.Client, protocol, name string, seed int) (count int, err error) {
	x := f.Models[name].Input(1, uint64(seed))
	outputs, err := client.Call(ctx, protocol, name, x)
	if err != nil {
		return 0, err
	}
	if err := fixture.Compare(outputs[0], f.Models[name].Want(x), 1e-3); err != nil {
		return 0, fmt.Errorf("%w from %s: %w", ErrWrong, name, err)
	}
	if len(outputs) > 1 {
		count = int(outputs[1].(*torchbind.Tensor).Float64s()[0])
	}
	return count, nil
}

// ErrWrong marks an answer that came, and was wrong.
var ErrWrong = errors.New("a wrong answer")

// A Server is a server, a client with no credentials, and its log.
type Server struct {
	*remote.Server
	Client *remote.Client

	t   *testing.T
	mu  sync.Mutex
	log []remote.Record
}

// Start runs `binary serve` until the test ends, on the CPU unless the flags say otherwise.
func Start(t *testing.T, binary, dir string, flags ...string) *Server {
	cmd := exec.Command(binary, append([]string{"serve", "--models", dir, "--device=cpu", "--threads=1"}, flags...)...)
	cmd.Env = append(cmd.Environ(), "TORCHMEM_TOKEN=", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	s := &Server{t: t}
	var err error
	s.Server, err = remote.Start(cmd, func(record remote.Record) {
		fmt.Fprintln(t.Output(), record.Line)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.log = append(s.log, record)
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _ = s.Process.Kill(), s.Wait()
		require.Empty(t, s.Logged("DATA RACE"))
	})
	s.Client = s.Dial(remote.Credentials{})
	return s
}

// Dial gives another client.
func (s *Server) Dial(with remote.Credentials) *remote.Client {
	client, err := remote.Dial(s.HTTP, s.GRPC, with)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	return client
}

// Logged gives the lines so far that have the text.
func (s *Server) Logged(text string) []remote.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.log), func(r remote.Record) bool { return !strings.Contains(r.Line, text) })
}

// Await waits for the nth line, from 1, that has the text.
func (s *Server) Await(n int, text string) remote.Record {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return len(s.Logged(text)) >= n }, time.Minute, time.Millisecond, "line %d with %q", n, text)
	return s.Logged(text)[n-1]
}

// Worker waits for the nth worker to serve, and gives its process ID.
func (s *Server) Worker(n int) int { return s.Await(n, `"msg":"serving"`).Worker }

// Metric scrapes one series.
func (s *Server) Metric(series string) float64 {
	page, err := s.Client.Get(s.t.Context(), "/metrics")
	require.NoError(s.t, err)
	_, rest, _ := strings.Cut(string(page), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(s.t, err, series)
	return value
}

// Stats reads the status page.
func (s *Server) Stats() remote.Stats {
	stats, err := s.Client.Stats(s.t.Context())
	require.NoError(s.t, err)
	return stats
}
