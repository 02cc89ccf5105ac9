// Package server is `torchmem serve`. It joins package oip, its transports, the metrics and the status page to two
// ports, and adds what a process that faces a network needs: access control, limits on connections, and draining.
//
// [Run] is the parent, which opens neither libtorch nor CUDA. [Work] is each of its workers, in turn.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/torchmem/torchmem/internal/supervise"
	"github.com/torchmem/torchmem/manager/oip"
)

// Config is the same in the parent and in its workers.
type Config struct {
	Models     string // the folder
	HTTP, GRPC string // addresses
	Limits     oip.Limits
	// MaxConnections is for each port.
	MaxConnections int
	// ReleaseAfter is the idle time after which a worker gives the device back. Zero means never.
	ReleaseAfter time.Duration
	DrainTimeout time.Duration
	Version      string
	Logger       *slog.Logger
}

// An inheritance is what each worker gets from the parent, as the workers before it have left it.
type inheritance struct {
	Access Access
	Device string // the first worker's, so that "auto" cannot turn from a GPU that has failed to the CPU
	Memory oip.Memory
}

// Run listens, and has workers serve until ctx ends. A worker is this program again, with the same arguments, and
// must call [Work] if [supervise.IsWorker].
func Run(ctx context.Context, config Config, access Access) error {
	if _, err := os.ReadDir(config.Models); err != nil {
		return fmt.Errorf("--models: %w", err)
	}
	if _, err := access.tlsConfig(); err != nil {
		return err
	}
	web, err := listen("--http", config.HTTP, access, config.Logger)
	if err != nil {
		return err
	}
	rpc, err := listen("--grpc", config.GRPC, access, config.Logger)
	if err != nil {
		return errors.Join(err, web.Close())
	}
	return supervise.Run(ctx, supervise.Options{
		Command: func() *exec.Cmd {
			// This path is the running binary even after an upgrade has replaced its file.
			return &exec.Cmd{Path: "/proc/self/exe", Args: os.Args, Stdout: os.Stdout, Stderr: os.Stderr}
		},
		Listeners: []*net.TCPListener{web, rpc}, State: inheritance{Access: access},
		StopTimeout: config.DrainTimeout, Logger: config.Logger,
	})
}

func listen(flag, address string, access Access, logger *slog.Logger) (*net.TCPListener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("%s is %q; give a host and a port, such as 127.0.0.1:8000", flag, address)
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err == nil {
		err = access.allow(resolved)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", flag, address, err)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if !resolved.IP.IsLoopback() && access.Token != "" && access.Certificate == nil {
		logger.Warn("without --tls-cert, the token crosses the network unencrypted", "address", address)
	}
	return listener, nil
}
