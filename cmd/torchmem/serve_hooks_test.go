package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/torchmem/torchmem/internal/server"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// The tests' binary is their server, and its workers. They start it as `serve --models DIR`.
func init() {
	if len(os.Args) > 3 && os.Args[1] == "serve" {
		newManager = func(config manager.Config) (server.Manager, error) {
			m, err := manager.New(config)
			return &rigged{Manager: m, dir: os.Args[3], device: config.Device}, err
		}
		main()
	}
}

// A rigged manager loses its device at a call of the model "fatal". It holds a call of "gated" until there is a file "open".
type rigged struct {
	*manager.Manager
	dir, device string
	lost        atomic.Bool
}

func (r *rigged) Infer(ctx context.Context, name string, args ...any) (any, error) {
	switch {
	case name == "gated":
		fmt.Fprintln(os.Stderr, "at the gate")
		for _, err := os.Stat(filepath.Join(r.dir, "open")); err != nil; _, err = os.Stat(filepath.Join(r.dir, "open")) {
			time.Sleep(time.Millisecond)
		}
	case name == "fatal" && r.device == "cpu":
		r.lost.Store(true)
		return nil, r.Health()
	case name == "fatal":
		// Stock libtorch does not check indices, so this trips an assert on the device. The manager then meets it.
		device, _ := torchbind.OpenDevice(r.device)
		stock, err := device.LoadReference(filepath.Join(r.dir, "fatal.pt"))
		if err != nil {
			return nil, err
		}
		_, _, _ = stock.Call(torchbind.Interpreter, args...)
	}
	return r.Manager.Infer(ctx, name, args...)
}

func (r *rigged) Health() error {
	if r.lost.Load() {
		return torchbind.ErrDeviceLost
	}
	return r.Manager.Health()
}
