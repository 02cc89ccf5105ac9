package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/server"
	"github.com/torchmem/torchmem/internal/supervise"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

type serveFlags struct {
	server.Config
	manager                 managerFlags
	access                  accessFlags
	idleTimeout             time.Duration
	maxRequest, maxInFlight size
	maxConnections          count
}

func (a *app) serveCommand() *cobra.Command {
	flags := serveFlags{maxConnections: 1024}
	cmd := &cobra.Command{
		Use:   "serve --models DIR",
		Short: "Serve a folder of models over REST and gRPC",
		Long: `Serve a folder of models by the Open Inference Protocol, as Triton and KServe do.

DIR holds NAME.pt files, or Triton's NAME/VERSION/model.pt. A model loads at its first request, and is evicted when
another needs the room. The HTTP port also has /metrics, /status and /debug/pprof/memory.

An address that is not loopback needs a bearer token, from --token-file or ` + tokenVariable + `, or --trust-network.
Port 0 takes a free port. The log, on standard error, gives the addresses.`,
		Example: `  torchmem serve --models models --budget 3GiB
  torchmem serve --models models --http :8000 --grpc :8001 --token-file token --release-after 10m`,
		Args: operands(),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.serve(cmd.Context(), flags) },
	}
	set := cmd.Flags()
	set.StringVar(&flags.Models, "models", "", "the `DIR` of models")
	set.StringVar(&flags.HTTP, "http", "127.0.0.1:8000", "the `address` for REST, metrics and status")
	set.StringVar(&flags.GRPC, "grpc", "127.0.0.1:8001", "the `address` for gRPC")
	flags.manager.add(set)
	flags.access.add(set)
	set.DurationVar(&flags.idleTimeout, "idle-timeout", 0, "evict a model that has not been called for so long (default: never)")
	set.DurationVar(&flags.ReleaseAfter, "release-after", 0, "give back the CUDA context too, after so long with no calls (default: never)")
	set.DurationVar(&flags.DrainTimeout, "drain-timeout", 20*time.Second, "how long calls may take to end after SIGTERM")
	set.DurationVar(&flags.Limits.TransferTimeout, "transfer-timeout", 30*time.Second, "how long a client may take to send a request, or to take a response")
	set.Var(&flags.maxRequest, "max-request", "the largest request (default: 64MiB)")
	set.Var(&flags.maxInFlight, "max-in-flight", "the most that all requests and responses may hold at once (default: 8 times --max-request)")
	set.Var(&flags.maxConnections, "max-connections", "connections to each port")
	return cmd
}

// maxRequestSize is the most that a protobuf message can be.
const maxRequestSize = 2<<30 - 1

func (f serveFlags) config(logger *slog.Logger) (server.Config, error) {
	config := f.Config
	config.Logger, config.Version = logger, newVersionInfo(debug.ReadBuildInfo()).Version
	config.MaxConnections, config.Limits.MaxQueue = int(f.maxConnections), int(f.manager.maxQueue)
	config.Limits.MaxRequestBytes, config.Limits.MaxInFlightBytes = int(cmp.Or(f.maxRequest, 64<<20)), int(f.maxInFlight)
	switch {
	case f.Models == "":
		return config, errors.New("--models is missing; give the folder to serve")
	case min(f.idleTimeout, f.ReleaseAfter, f.DrainTimeout) < 0:
		return config, errors.New("--idle-timeout, --release-after and --drain-timeout cannot be negative")
	case f.Limits.TransferTimeout <= 0:
		return config, errors.New("--transfer-timeout must be above zero")
	case f.maxRequest > maxRequestSize || f.maxInFlight > 1<<40:
		return config, errors.New("--max-request must be below 2GiB, and --max-in-flight at most 1TiB")
	case f.maxInFlight != 0 && int(f.maxInFlight)/4 < config.Limits.MaxRequestBytes:
		return config, errors.New("--max-in-flight must be at least 4 times --max-request")
	}
	return config, nil
}

// newManager is replaced by tests that make a device fail.
var newManager = func(config manager.Config) (server.Manager, error) { return manager.New(config) }

func (a *app) serve(ctx context.Context, flags serveFlags) error {
	var handler slog.Handler = slog.NewTextHandler(a.stderr, nil)
	if a.json {
		handler = slog.NewJSONHandler(a.stderr, nil)
	}
	config, err := flags.config(slog.New(handler))
	if err != nil {
		return err
	}
	if !supervise.IsWorker() {
		access, err := flags.access.read()
		if err != nil {
			return err
		}
		return server.Run(ctx, config, access)
	}

	a.stderr = slog.NewLogLogger(handler, slog.LevelInfo).Writer() // for the steps of a first set-up
	managerConfig := func(device string) manager.Config {
		c := flags.manager.config(device)
		c.IdleTimeout, c.Logger = flags.idleTimeout, config.Logger
		return c
	}
	return server.Work(ctx, config, server.Backend{
		Start: func(ctx context.Context) (string, error) {
			_, err := a.start(ctx)
			return a.device, err
		},
		Check: func(device string) error {
			trial, err := manager.New(managerConfig("cpu"))
			if err != nil {
				return err
			}
			return errors.Join(trial.Close(), checkDevice(device))
		},
		Open: func(device string) (server.Manager, error) { return newManager(managerConfig(device)) },
	})
}

// checkDevice opens only a device that seems to be missing, to learn why. So it starts no CUDA context.
func checkDevice(name string) error {
	if name == "cuda" {
		name = "cuda:0"
	}
	for i := 0; name != "cpu" && i < torchbind.GPUCount(); i++ {
		if name == fmt.Sprintf("cuda:%d", i) {
			return nil
		}
	}
	_, err := torchbind.OpenDevice(name)
	return err
}
