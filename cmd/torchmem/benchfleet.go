package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/internal/requestlog"
	"github.com/torchmem/torchmem/manager"
)

// maxClients is as many calls as the manager lets wait by default.
const maxClients = 1024

type fleetFlags struct {
	manager      managerFlags
	clients      []int
	inputs       []string
	batch, burst count
	dtype        string
	lengths      string
	over         string
	tolerance    float64
}

func (a *app) benchFleetCommand() *cobra.Command {
	var flags fleetFlags
	cmd := &cobra.Command{
		Use:   "fleet MODELS_DIR REQUESTS...",
		Short: "Measure throughput on a log of requests for many models",
		Long: `Send a log of requests through the manager as fast as the clients can, and measure what tools/pytorch_fleet.py
measures for plain PyTorch. tools/compare_fleet.py runs both.

REQUESTS has one model a line, or is a CSV file with a column called model. A model is a file in MODELS_DIR, without
its .pt. Each is called once with each of its inputs, and evicted. Then, for each log, all start evicted, the first
tenth warms up, and the rest is timed from host input to host output. Inputs rotate. Every output is kept until the
clock stops, and is then compared with that of stock libtorch, which ran earlier in another process.

With --json, each log gives one line:

  requests, per_second   the timed calls
  p50_ms, p99_ms         their latency
  moved_mib_per_request  weights brought to the device
  driver_mib             memory in use at the end: on the whole GPU, so run nothing beside it, or resident on the CPU
  max_error              the largest relative error of an output

With --over, the calls go to a ` + "`torchmem serve`" + ` on loopback, which is started for the purpose, as raw or binary
tensors. The protocol cannot evict, so there each log starts with what the calls before it left resident, and
driver_mib is the server's own.

Files named image_* and text_* get inputs that fit the models of tools/export_models.py. All others get --input.

` + inputHelp,
		Example: `  python3 tools/export_models.py fleet 4
  python3 tools/fleet_requests.py 1 > requests.txt
  torchmem bench fleet fleet requests.txt --budget 3GiB --clients 8 --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			return operands("MODELS_DIR", "REQUESTS")(cmd, args[:min(len(args), 2)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.benchFleet(cmd.Context(), args[0], args[1:], flags)
		},
	}
	flags.manager.add(cmd.Flags())
	cmd.Flags().IntSliceVar(&flags.clients, "clients", []int{8}, "callers at once: one `number`, or one for each log, as in 8,1")
	cmd.Flags().StringArrayVarP(&flags.inputs, "input", "i", nil, "an argument's `SPEC`; repeatable")
	cmd.Flags().Var(&flags.batch, "batch", "samples in each call (default: 1, or as --input has it)")
	cmd.Flags().Var(&flags.burst, "burst", "then send the first tenth at this batch size, time the rest again, and give after_burst_per_second")
	cmd.Flags().StringVar(&flags.dtype, "dtype", "float32", "the `type` of images, which the models must have been exported in")
	cmd.Flags().StringVar(&flags.lengths, "text-lengths", "", "a `range` of tokens, such as 16-128, to change on every call (default: always 128)")
	cmd.Flags().StringVar(&flags.over, "over", "", "the `protocol` to call a server by: grpc or rest (default: call in this process)")
	cmd.Flags().Float64Var(&flags.tolerance, "tolerance", bench.Tolerance, "the relative error that an output may have")
	return cmd
}

func (f fleetFlags) plan(dir string, runs []fleetRun) (bench.Plan, error) {
	plan := bench.Plan{
		Dir: dir, Inputs: f.inputs, Burst: int(f.burst), Tolerance: f.tolerance,
		Shapes: bench.Shapes{Batch: int(f.batch), DType: f.dtype},
	}
	if !slices.Contains([]string{"float32", "float16", "bfloat16"}, f.dtype) {
		return plan, fmt.Errorf("--dtype is %q; give float32, float16 or bfloat16", f.dtype)
	}
	if f.over != "" && !slices.Contains(remote.Protocols, f.over) {
		return plan, fmt.Errorf("--over is %q; give grpc or rest", f.over)
	}
	if !(f.tolerance >= 0 && f.tolerance < 1) {
		return plan, errors.New("--tolerance must be at least 0 and below 1")
	}
	if f.lengths != "" {
		from, to, _ := strings.Cut(f.lengths, "-")
		least, _ := strconv.Atoi(from)
		most, _ := strconv.Atoi(to)
		if least < 1 || most <= least || most > bench.MaxTextLength {
			return plan, fmt.Errorf("--text-lengths is %q; give a rising range within 1-%d, such as 16-128", f.lengths, bench.MaxTextLength)
		}
		plan.Shapes.MinLength, plan.Shapes.MaxLength = least, most
	}
	names := map[string]bool{}
	for _, run := range runs {
		for _, name := range run.requests {
			names[name] = true
		}
	}
	plan.Names = slices.Sorted(maps.Keys(names))
	return plan, plan.Check()
}

// A fleetRun is one log, and then its figures.
type fleetRun struct {
	Strategy string `json:"strategy"`
	Workload string `json:"workload"`
	bench.FleetResult

	requests []string
}

func (f fleetFlags) runs(logs []string) ([]fleetRun, error) {
	if len(f.clients) != 1 && len(f.clients) != len(logs) {
		return nil, fmt.Errorf("--clients has %d numbers for %d logs; give one, or one for each", len(f.clients), len(logs))
	}
	if slices.Min(f.clients) < 1 || slices.Max(f.clients) > maxClients {
		return nil, fmt.Errorf("--clients must be from 1 to %d", maxClients)
	}
	runs := make([]fleetRun, len(logs))
	for i, path := range logs {
		requests, err := requestlog.Read(path)
		if err != nil {
			return nil, err
		}
		if f.burst > 0 && len(requests) < 10 {
			return nil, fmt.Errorf("%s: --burst needs at least 10 requests, for it sends a tenth of them", path)
		}
		runs[i] = fleetRun{Strategy: "torchmem", Workload: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))}
		runs[i].Clients = f.clients[i%len(f.clients)]
		for _, request := range requests {
			runs[i].requests = append(runs[i].requests, request.Model)
		}
	}
	return runs, nil
}

func (a *app) benchFleet(ctx context.Context, dir string, logs []string, flags fleetFlags) (err error) {
	runs, err := flags.runs(logs)
	if err != nil {
		return err
	}
	plan, err := flags.plan(dir, runs)
	if err != nil {
		return err
	}
	tenants, err := a.tenants(ctx, plan)
	if err != nil {
		return err
	}
	if flags.over != "" {
		return a.benchServer(ctx, dir, tenants, runs, flags)
	}
	device, runtime, err := a.open(ctx)
	if err != nil {
		return err
	}
	m, err := manager.New(flags.manager.config(a.device))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	target, err := bench.Local(ctx, m, device, tenants)
	if err != nil {
		return err
	}
	return a.runFleet(ctx, target, tenants, plan.Tolerance, runs,
		fmt.Sprintf("%v (%s), libtorch %s, a budget of %s MiB", device, device.Product(), runtime.Version, mib(m.Stats().Budget)))
}

// runFleet measures any target. Each line of JSON is printed as its run ends, so a later failure loses none.
func (a *app) runFleet(ctx context.Context, target bench.Target, tenants []bench.Tenant, tolerance float64, runs []fleetRun, title string) error {
	fmt.Fprintf(a.stderr, "loading and calling %d models\n", len(tenants))
	fleet, err := bench.NewFleet(ctx, target, tenants, tolerance)
	if err != nil {
		return err
	}
	for i := range runs {
		run := &runs[i]
		fmt.Fprintf(a.stderr, "[%d/%d] %s\n", i+1, len(runs), run.Workload)
		if run.FleetResult, err = fleet.Run(ctx, run.requests, run.Clients); err != nil {
			return fmt.Errorf("%s: %w", run.Workload, err)
		}
		if a.json {
			if err := json.NewEncoder(a.stdout).Encode(run); err != nil {
				return err
			}
		}
	}
	if !a.json {
		a.printf("%s\n\n", title)
		a.printFleet(runs)
	}
	return nil
}

func (a *app) printFleet(runs []fleetRun) {
	tenths := func(x float64) string { return fmt.Sprintf("%.1f", x) }
	var rows []table.Row
	for _, r := range runs {
		rows = append(rows, table.Row{
			r.Workload, r.Clients, r.Requests, tenths(r.PerSecond), tenths(r.P50), tenths(r.P99), tenths(r.MovedMiB),
			r.DriverMiB, fmt.Sprintf("%.1g", r.MaxError),
		})
	}
	a.table(1, table.Row{"log", "clients", "requests", "a second", "p50 ms", "p99 ms", "MiB moved each", "MiB in use", "error"}, rows)
	for _, r := range runs {
		if r.AfterBurst > 0 {
			a.printf("%s: %.1f a second after the burst, which is %.0f%%\n", r.Workload, r.AfterBurst, 100*r.AfterBurst/r.PerSecond)
		}
	}
}
