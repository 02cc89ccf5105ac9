package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/bench"
)

// answersFile is the child's first extra file. Standard output would not do, since a model may print.
const answersFile = 3

// benchAnswersCommand is the child process of [app.tenants].
func (a *app) benchAnswersCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "answers",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var plan bench.Plan
			if err := gob.NewDecoder(os.Stdin).Decode(&plan); err != nil {
				return fmt.Errorf("this command is a part of `bench fleet`: %w", err)
			}
			device, _, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			return bench.WriteTenants(cmd.Context(), os.NewFile(answersFile, "answers"), device, plan)
		},
	}
}

// self gives a command of this program, on the same device and with the same libtorch settings.
func (a *app) self(ctx context.Context, args ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	args = append(args, "--device", a.device, "--threads", strconv.Itoa(a.threads))
	for _, library := range a.operators {
		args = append(args, "--operators", library)
	}
	return exec.CommandContext(ctx, path, args...), err
}

// tenants has another process make the plan's inputs and right answers. That process has ended when it returns.
func (a *app) tenants(ctx context.Context, plan bench.Plan) ([]bench.Tenant, error) {
	if _, err := a.start(ctx); err != nil {
		return nil, err
	}
	child, err := a.self(ctx, "bench", "answers")
	if err != nil {
		return nil, err
	}
	var request bytes.Buffer
	if err := gob.NewEncoder(&request).Encode(plan); err != nil {
		return nil, err
	}
	answers, childsEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(a.stderr, "running %d models in stock libtorch\n", len(plan.Names))
	child.Stdin, child.Stderr, child.ExtraFiles = &request, a.stderr, []*os.File{childsEnd}
	if err := errors.Join(child.Start(), childsEnd.Close()); err != nil {
		return nil, errors.Join(err, answers.Close())
	}
	tenants, err := bench.ReadTenants(answers, plan)
	err = errors.Join(err, answers.Close())
	if failure := child.Wait(); failure != nil {
		return nil, fmt.Errorf("stock libtorch gave no answers to check against: %w", failure)
	}
	debug.FreeOSMemory() // the decoder's buffers are no part of the manager's resident memory
	return tenants, err
}
