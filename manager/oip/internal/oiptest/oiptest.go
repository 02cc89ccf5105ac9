// Package oiptest gives tests a service over a real manager, and the models of tools/served_models.py.
package oiptest

import (
	"context"
	"embed"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

//go:embed testdata/*.pt
var models embed.FS

// Model gives the file of a class in tools/served_models.py, by its name in lower case.
func Model(t testing.TB, name string) []byte {
	content, err := models.ReadFile("testdata/" + name + ".pt")
	require.NoError(t, err)
	return content
}

// Files maps paths in a folder of models to their contents.
type Files map[string][]byte

// Flat gives NAME.pt for each model.
func Flat(t testing.TB, names ...string) Files {
	files := Files{}
	for _, name := range names {
		files[name+".pt"] = Model(t, name)
	}
	return files
}

// Write writes the files in place.
func (files Files) Write(t testing.TB, dir string) {
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, content, 0o644))
	}
}

// An Engine is a manager that tells of its calls.
type Engine struct {
	*manager.Manager
	Registers atomic.Int64
	// BeforeInfer, if set, can hold a call up or fail it.
	BeforeInfer func() error
}

// Register counts.
func (e *Engine) Register(ctx context.Context, name, path string, options ...manager.Option) error {
	e.Registers.Add(1)
	return e.Manager.Register(ctx, name, path, options...)
}

// Infer asks BeforeInfer first.
func (e *Engine) Infer(ctx context.Context, name string, args ...any) (any, error) {
	if e.BeforeInfer != nil {
		if err := e.BeforeInfer(); err != nil {
			return nil, err
		}
	}
	return e.Manager.Infer(ctx, name, args...)
}

// A Log collects lines.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A Server is a service and what it stands on.
type Server struct {
	*oip.Service
	Engine *Engine
	Dir    string
	Log    *Log
}

// Start serves the files on the CPU until the test ends. It scans only when asked, unless the options say otherwise.
func Start(t testing.TB, files Files, options oip.Options) *Server {
	m, err := manager.New(manager.Config{Device: "cpu", Budget: 256 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	s := &Server{Engine: &Engine{Manager: m}, Dir: t.TempDir(), Log: &Log{}}
	files.Write(t, s.Dir)
	if options.Logger = slog.New(slog.NewTextHandler(s.Log, nil)); options.PollInterval == 0 {
		options.PollInterval = -1
	}
	s.Service, err = oip.New(s.Engine, s.Dir, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// Full reports whether the requests in flight leave no room for one more of this size.
func (s *Server) Full(size int) bool {
	lease := s.Lease()
	defer lease.Release(false)
	return lease.Grow(size) != nil
}

// Tensor makes an input, or an expected output. With no shape it has one dimension.
func Tensor[T torchbind.Element](name, datatype string, values []T, shape ...int64) oip.Tensor {
	if shape == nil {
		shape = []int64{int64(len(values))}
	}
	return oip.Tensor{Name: name, Datatype: datatype, Shape: shape, Data: torchbind.FromSlice(values).Bytes()}
}

// Strings is Tensor for BYTES.
func Strings(name string, values []string, shape ...int64) oip.Tensor {
	t := Tensor(name, oip.Bytes, make([]bool, len(values)), shape...)
	t.Data = nil
	for _, value := range values {
		t.Data = oip.AppendString(t.Data, value)
	}
	return t
}
