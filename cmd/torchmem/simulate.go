package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/archive"
	"github.com/torchmem/torchmem/internal/requestlog"
	"github.com/torchmem/torchmem/manager/policy"
	"github.com/torchmem/torchmem/manager/simulate"
)

type simulateFlags struct {
	models, plot string
	budgets      sizes
	speed        size
}

func (a *app) simulateCommand() *cobra.Command {
	var flags simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate REQUESTS",
		Short: "Replay a request log under each policy and many budgets, without a GPU",
		Long: `Replay a request log through the manager's eviction code, and plot stalls and bytes moved against the budget.
It needs neither a GPU nor libtorch. It imitates a GPU, or with --device cpu the CPU.

REQUESTS has one model's name a line, or is a CSV file with these columns:

  model   the model's name
  time    optional: seconds, or RFC 3339; it orders the rows
  bytes   the size of its weights, such as 98MiB; not needed with --models
  run_ms  optional: how long the call takes when resident, which on a GPU hides that much of a swap-in

A budget here is the room for weights. Add what calls need to run in, which torchmem report gives.`,
		Example: "  torchmem simulate requests.csv --models models\n  torchmem simulate requests.csv --budget 3GiB --budget 6GiB --speed 25GB",
		Args:    operands("REQUESTS"),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.simulate(cmd.Context(), args[0], flags) },
	}
	cmd.Flags().StringVar(&flags.models, "models", "", "a `directory` whose NAME.pt files give the models' sizes")
	cmd.Flags().Var(&flags.budgets, "budget", "a budget to try; repeatable (default: twelve, from the largest model to all of them)")
	cmd.Flags().Var(&flags.speed, "speed", "bytes swapped in each second (default: 50GB, as over PCIe 5; 5GB on the CPU)")
	cmd.Flags().StringVar(&flags.plot, "plot", "simulate.svg", "the SVG `file` to draw; empty for none")
	return cmd
}

type simulation struct {
	Requests     int            `json:"requests"`
	Models       int            `json:"models"`
	WeightsBytes int64          `json:"weights_bytes"`
	Runs         []simulatedRun `json:"runs"`
}

type simulatedRun struct {
	Policy string `json:"policy"`
	Budget int64  `json:"budget_bytes"`
	// The share of requests that found weights missing, and the means over all requests.
	Stalls float64 `json:"stalled_percent"`
	Stall  float64 `json:"stall_ms_per_request"`
	Moved  float64 `json:"moved_mib_per_request"`
}

const (
	// minSpeed catches a speed given without its unit.
	minSpeed = 1e6
	// maxSimulated keeps sums of sizes from overflowing.
	maxSimulated = 1 << 50
	// longLog is enough requests for a sweep to take seconds, and so to show its progress.
	longLog = 100_000
)

func (f simulateFlags) machine(device string) (machine simulate.Machine, err error) {
	switch kind, _, _ := strings.Cut(device, ":"); {
	case f.speed != 0 && f.speed < minSpeed:
		return machine, fmt.Errorf("--speed is %d bytes a second; give a unit, as in 25GB", f.speed)
	case device == "cpu":
		machine = simulate.CPU()
	case kind == "cuda" || device == "auto":
		machine = simulate.GPU()
	default:
		return machine, fmt.Errorf("--device is %q; give cpu or cuda", device)
	}
	machine.Speed = cmp.Or(float64(f.speed), machine.Speed)
	return machine, nil
}

func (a *app) simulate(ctx context.Context, path string, flags simulateFlags) error {
	if flags.plot != "" && resolved(flags.plot) == resolved(path) {
		return errors.New("--plot would overwrite the request log")
	}
	machine, err := flags.machine(a.device)
	if err != nil {
		return err
	}
	requests, modelBytes, err := sizedRequests(path, flags.models)
	if err != nil {
		return err
	}

	s := simulation{Requests: len(requests), Models: len(modelBytes)}
	var largest, all int64
	for _, bytes := range modelBytes {
		room := machine.Footprint(bytes)
		s.WeightsBytes, all, largest = s.WeightsBytes+bytes, all+room, max(largest, room)
		if all > maxSimulated {
			return fmt.Errorf("the models in %s total more than 1 PiB; check the bytes column", path)
		}
	}
	const steps = 11
	if len(flags.budgets) == 0 {
		for step := range int64(steps + 1) {
			flags.budgets = append(flags.budgets, machine.Footprint(largest+(all-largest)*step/steps))
		}
	}
	for _, budget := range slices.Compact(slices.Sorted(slices.Values(flags.budgets))) {
		for _, name := range policy.Names() {
			s.Runs = append(s.Runs, simulatedRun{Policy: name, Budget: budget})
		}
	}
	runs, going := errgroup.WithContext(ctx)
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < len(s.Runs) && going.Err() == nil; i++ {
		if r := s.Runs[i]; len(requests) >= longLog {
			fmt.Fprintf(a.stderr, "[%d/%d] %s in %s MiB\n", i+1, len(s.Runs), r.Policy, mib(r.Budget))
		}
		runs.Go(func() error { return s.Runs[i].measure(going, machine, requests) })
	}
	if err := cmp.Or(runs.Wait(), ctx.Err()); err != nil {
		return err
	}
	if err := a.print(s, func() { a.printSimulation(s) }); err != nil {
		return err
	}
	return a.savePlot(flags.plot, s.plot(filepath.Base(path)))
}

func (r *simulatedRun) measure(ctx context.Context, machine simulate.Machine, requests []simulate.Request) error {
	p, err := policy.Named(r.Policy)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	result, err := machine.Run(requests, r.Budget, p)
	count := float64(len(requests))
	r.Stalls, r.Stall = 100*float64(result.Stalls)/count, 1e3*result.Stalled.Seconds()/count
	r.Moved = float64(result.MovedBytes) / (1 << 20) / count
	return err
}

// sizedRequests reads a log, and takes each model's size from its first row that has one, or else from its file.
func sizedRequests(path, dir string) ([]simulate.Request, map[string]int64, error) {
	rows, err := requestlog.Read(path)
	if err != nil {
		return nil, nil, err
	}
	modelBytes := map[string]int64{}
	for _, row := range rows {
		modelBytes[row.Model] = cmp.Or(modelBytes[row.Model], row.Bytes)
	}
	requests := make([]simulate.Request, len(rows))
	for i, row := range rows {
		if modelBytes[row.Model] == 0 {
			if dir == "" {
				return nil, nil, fmt.Errorf("%s gives no size for %q; add a bytes column, or --models", path, row.Model)
			}
			if modelBytes[row.Model], err = weightsInFile(filepath.Join(dir, row.Model+".pt")); err != nil {
				return nil, nil, err
			}
		}
		requests[i] = simulate.Request{Model: row.Model, Bytes: modelBytes[row.Model], Run: row.Run}
	}
	return requests, modelBytes, nil
}

func weightsInFile(path string) (bytes int64, err error) {
	file, err := archive.Open(path)
	if err != nil {
		return 0, err
	}
	for _, record := range file.Tensors() {
		bytes += record.Size
	}
	return max(bytes, 1), file.Close()
}

func (a *app) printSimulation(s simulation) {
	a.printf("%d requests for %d models, with %s MiB of weights in all\n\n", s.Requests, s.Models, mib(s.WeightsBytes))
	var rows []table.Row
	for _, r := range s.Runs {
		rows = append(rows, table.Row{
			r.Policy, mib(r.Budget), fmt.Sprintf("%.1f%%", r.Stalls), fmt.Sprintf("%.2f", r.Stall), fmt.Sprintf("%.1f", r.Moved),
		})
	}
	a.table(1, table.Row{"policy", "budget, MiB", "stalled", "ms a request", "MiB a request"}, rows)
}

// savePlot writes a plot, unless path is empty.
func (a *app) savePlot(path string, plot []byte) error {
	if path == "" {
		return nil
	}
	if err := os.WriteFile(path, plot, 0o666); err != nil {
		return fmt.Errorf("writing the plot: %w", err)
	}
	fmt.Fprintln(a.stderr, "The plot is in", path)
	return nil
}
