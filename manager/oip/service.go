package oip

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// An Engine runs models. The methods are those of [manager.Manager].
type Engine interface {
	Register(ctx context.Context, name, path string, options ...manager.Option) error
	Unregister(ctx context.Context, name string) error
	Describe(ctx context.Context, name string) (torchbind.Info, error)
	Prefetch(ctx context.Context, name string) error
	Infer(ctx context.Context, name string, args ...any) (any, error)
	Health() error
}

// Options adjust a [Service]. The zero value is ready for use.
type Options struct {
	Limits
	// PollInterval is the time between scans of the folder. The default is a second, and a negative one means never.
	PollInterval time.Duration
	// Version is the server's, for its metadata. The default is "devel".
	Version string
	// Logger hears of bad models, and of settings that are not honoured. The default is [slog.Default].
	Logger *slog.Logger

	// Memory is the last value that an earlier process gave to Remember.
	Memory Memory
	// Remember is told of each change to the [Memory], one at a time and in order. A model takes its first call only
	// after Remember has returned with it among the Held. It may call [Service.HoldsState] and no other method.
	Remember func(Memory)
}

// A Service answers the protocol's calls for one folder of models. Any goroutine may use it.
//
// Wherever a method takes a version, an empty one means the highest that can be served.
type Service struct {
	engine  Engine
	dir     string
	options Options

	ctx        context.Context // of work that outlives the request that started it
	stop       context.CancelFunc
	background sync.WaitGroup

	inFlight atomic.Int64 // bytes in leases
	waiting  atomic.Int64 // requests that wait for a version to be opened or written

	listing     sync.Mutex // held while one name is looked up and brought up to date
	remembering sync.Mutex // guards remembered
	remembered  Memory

	mu       sync.Mutex // guards these, and all models and versions; never held during I/O or a call to the engine
	models   map[string]*model
	unloaded map[string]bool
	lost     map[string]bool
}

// New scans a folder and starts to watch it. It fails if the folder cannot be read, and never for a bad model.
func New(engine Engine, dir string, options Options) (_ *Service, err error) {
	options.PollInterval = cmp.Or(options.PollInterval, time.Second)
	options.Version = cmp.Or(options.Version, "devel")
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Limits, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if dir == "" {
		return nil, fmt.Errorf("%w: the folder of models has no name", manager.ErrConfig)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	s := &Service{engine: engine, dir: dir, options: options, models: map[string]*model{}}
	s.recall(options.Memory)
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.Scan(); err != nil {
		s.stop()
		return nil, err
	}
	if options.PollInterval > 0 {
		s.background.Go(s.watch)
	}
	return s, nil
}

// Close stops watching the folder, and refuses later requests. Models stay in the engine, so close that next. It may
// be repeated.
func (s *Service) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.background.Wait()
	return nil
}

// spawn runs work that Close waits for, unless Close has been called. s.mu is held.
func (s *Service) spawn(work func()) bool {
	if s.ctx.Err() != nil {
		return false
	}
	s.background.Go(work)
	return true
}

// Ready is nil while calls can run. A bad model does not count against it.
func (s *Service) Ready() error {
	if s.ctx.Err() != nil {
		return manager.ErrClosed
	}
	return s.engine.Health()
}

// ServerMetadata names the server and its extensions.
func (s *Service) ServerMetadata() *pb.ServerMetadataResponse {
	return &pb.ServerMetadataResponse{
		Name: "torchmem", Version: s.options.Version,
		Extensions: []string{"binary_tensor_data", "classification", "model_configuration", "model_repository"},
	}
}

// ModelReady is nil if nothing is known that would stop a call. The model need not have been loaded.
func (s *Service) ModelReady(name, version string) error {
	if err := s.Ready(); err != nil {
		return err
	}
	_, err := s.find(name, version)
	return err
}
