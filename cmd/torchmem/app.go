package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/torchbind"
)

// app holds what all commands share.
type app struct {
	stdout, stderr io.Writer

	json      bool
	device    string
	threads   int
	operators []string
}

func (a *app) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.StringVar(&a.device, "device", "auto", "cpu, cuda, cuda:N, or auto for a GPU if there is one")
	flags.IntVar(&a.threads, "threads", 0, "threads for each CPU operator (default: libtorch's)")
	flags.StringArrayVar(&a.operators, "operators", nil, "a `library` of custom operators, such as torchvision's _C.so; repeatable")
}

// start opens libtorch, setting it up on first use, and settles the device's name. It starts no CUDA context.
func (a *app) start(ctx context.Context) (torchbind.Runtime, error) {
	began := time.Now()
	runtime, err := torchbind.Init(ctx, torchbind.InitOptions{Install: true, Progress: func(step string) {
		fmt.Fprintf(a.stderr, "[%3.0fs] %s\n", time.Since(began).Seconds(), step)
	}})
	if err != nil {
		return runtime, err
	}
	if a.device == "auto" {
		if a.device = "cpu"; torchbind.GPUCount() > 0 {
			a.device = "cuda:0"
		}
	}
	for _, library := range a.operators {
		err = errors.Join(err, torchbind.LoadOperators(library))
	}
	if a.threads != 0 {
		err = errors.Join(err, torchbind.Configure(func(s *torchbind.Settings) { s.Threads = a.threads }))
	}
	return runtime, err
}

func (a *app) open(ctx context.Context) (*torchbind.Device, torchbind.Runtime, error) {
	runtime, err := a.start(ctx)
	if err != nil {
		return nil, runtime, err
	}
	device, err := torchbind.OpenDevice(a.device)
	return device, runtime, err
}
