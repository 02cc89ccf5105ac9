package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/manager/policy"
)

// benchServer runs a fleet through a `torchmem serve` of its own.
func (a *app) benchServer(ctx context.Context, dir string, tenants []bench.Tenant, runs []fleetRun, flags fleetFlags) (err error) {
	// The limits on requests are no part of what is measured.
	child, err := a.self(ctx, append([]string{"serve", "--models", dir, "--max-request", "1GiB"}, flags.manager.args()...)...)
	if err != nil {
		return err
	}
	child.Env = append(child.Environ(), tokenVariable+"=")
	server, err := remote.Start(child, func(record remote.Record) {
		if record.Level != "INFO" {
			fmt.Fprintln(a.stderr, record.Line)
		}
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	client, err := remote.Dial(server.HTTP, server.GRPC, remote.Credentials{})
	if err != nil {
		return err
	}
	defer client.Close()
	target, err := remote.Target(client, flags.over, tenants)
	if err != nil {
		return err
	}
	for i := range runs {
		runs[i].Strategy += "-" + flags.over
	}
	return a.runFleet(ctx, target, tenants, flags.tolerance, runs, fmt.Sprintf("%s, over %s", a.device, flags.over))
}

// args gives the flags again, for another process.
func (f *managerFlags) args() (args []string) {
	for name, value := range map[string]int64{
		"budget": int64(f.budget), "host-budget": int64(f.hostBudget), "lanes": int64(f.lanes), "max-queue": int64(f.maxQueue),
	} {
		if value != 0 {
			args = append(args, fmt.Sprintf("--%s=%d", name, value))
		}
	}
	for _, name := range policy.Names() {
		if named, _ := policy.Named(name); named == f.policy.Policy {
			args = append(args, "--policy="+name)
		}
	}
	for _, name := range f.without {
		args = append(args, "--without="+name)
	}
	return args
}
