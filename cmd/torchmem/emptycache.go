package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/internal/allocconf"
	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/bench/emptycache"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

type emptyCacheFlags struct {
	inputs               []string
	rounds, calls, every count
	pause                time.Duration
	plot                 string
	oneProcess           bool
}

func (a *app) benchEmptyCacheCommand() *cobra.Command {
	flags := emptyCacheFlags{rounds: 5, calls: 30, every: 10}
	cmd := &cobra.Command{
		Use:   "empty-cache MODEL --input SPEC...",
		Short: "Compare the policies for emptying the allocator's cache",
		Long: `Compare five policies for emptying the allocator's cache, draw a plot, and recommend one. In each round, each policy
gets a pause and then a timed burst of calls. Every timed result is compared with libtorch's. The workloads are:

  fixed     the given inputs
  changing  batches of 1 to 8 times the given one
  crowded   three copies of the model in turn, and one call of 16 times the batch, whose cache takes one copy's room
  replayed  on a GPU, fixed as CUDA graphs; they allocate nothing, so the other three run without them

On a GPU each runs with and without expandable segments, in a process of its own.

` + inputHelp,
		Example: "  torchmem bench empty-cache resnet50.pt --input 1x3x224x224",
		Args:    operands("MODEL"),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.benchEmptyCache(cmd, args[0], flags) },
	}
	cmd.Flags().StringArrayVarP(&flags.inputs, "input", "i", nil, "an argument's `SPEC`; repeatable")
	cmd.Flags().Var(&flags.rounds, "rounds", "rounds for each policy")
	cmd.Flags().Var(&flags.calls, "calls", "timed calls in a round")
	cmd.Flags().Var(&flags.every, "every", `the N of "every N calls"`)
	cmd.Flags().DurationVar(&flags.pause, "pause", 50*time.Millisecond, `before each burst; "when idle" empties after a fifth of it`)
	cmd.Flags().StringVar(&flags.plot, "plot", "empty-cache.svg", "the SVG `file` to draw; empty for none")
	cmd.Flags().BoolVar(&flags.oneProcess, "one-process", false, "measure only the allocator setting of this environment")
	return cmd
}

func (a *app) benchEmptyCache(cmd *cobra.Command, path string, flags emptyCacheFlags) error {
	if flags.pause < time.Millisecond {
		return errors.New("--pause must be at least 1ms")
	}
	inputs, err := inputspec.ParseAll(flags.inputs)
	if err != nil {
		return err
	}
	runtime, err := a.start(cmd.Context())
	if err != nil {
		return err
	}
	var result emptycache.Result
	if flags.oneProcess || a.device == "cpu" {
		var device *torchbind.Device
		if device, err = torchbind.OpenDevice(a.device); err != nil {
			return err
		}
		options := emptycache.Options{Rounds: int(flags.rounds), Calls: int(flags.calls), Every: int(flags.every), Pause: flags.pause}
		result, err = emptycache.Measure(cmd.Context(), device, bench.Model{Path: path, Inputs: inputs}, options)
	} else {
		result, err = a.measureInChildren(cmd.Context(), append(givenFlags(cmd.Flags()), "--one-process", "--json", "--plot=", "--", path))
	}
	if err != nil {
		return err
	}
	result.Libtorch, result.Recommendation = runtime.Version, emptycache.Recommend(result.Scenarios)
	if err := a.print(result, func() { a.printEmptyCache(result) }); err != nil {
		return err
	}
	return a.savePlot(flags.plot, result.Plot())
}

// givenFlags spells out the flags that were set.
func givenFlags(flags *pflag.FlagSet) (args []string) {
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

// measureInChildren runs this command again for each setting of the allocator, which libtorch reads only at start-up.
func (a *app) measureInChildren(ctx context.Context, args []string) (all emptycache.Result, err error) {
	self, err := os.Executable()
	if err != nil {
		return all, err
	}
	for i, segments := range []string{emptycache.Standard, emptycache.Expandable} {
		fmt.Fprintf(a.stderr, "[%d/2] %s segments\n", i+1, segments)
		child := exec.CommandContext(ctx, self, append([]string{"bench", "empty-cache"}, args...)...)
		child.Env, child.Stderr = allocconf.Environ(segments == emptycache.Expandable), a.stderr
		var part emptycache.Result
		output, err := child.Output()
		if err == nil {
			err = json.Unmarshal(output, &part)
		}
		if err != nil {
			return all, fmt.Errorf("the run with %s segments: %w", segments, err)
		}
		part.Scenarios, part.Notes = append(all.Scenarios, part.Scenarios...), append(all.Notes, part.Notes...)
		all = part
	}
	slices.Sort(all.Notes)
	all.Notes = slices.Compact(all.Notes)
	return all, nil
}

func (a *app) printEmptyCache(r emptycache.Result) {
	a.printf("%s on %s (%s), libtorch %s\n", r.Model, r.Device, r.Product, r.Libtorch)
	a.printf("Medians of %d rounds, ± half their range. A round is a pause of %v and %d calls. Times are in ms.\n", r.Rounds, r.Pause, r.Calls)
	if r.Rounds < 3 {
		a.printf("So few rounds cannot tell a difference in speed from noise.\n")
	}
	a.printf("Memory is weights and allocator, in MiB. Driver allocations and swap-ins are per call.\n")
	spread := func(digits int, s emptycache.Spread) string {
		return fmt.Sprintf("%.*f ±%.*f", digits, s.Median, digits, (s.Max-s.Min)/2)
	}
	for _, s := range r.Scenarios {
		checked := "results not checked, as libtorch's do not repeat"
		if s.MaxError != nil {
			checked = fmt.Sprintf("largest error %.1g", *s.MaxError)
		}
		a.printf("\n%v; budget %s MiB; %s\n", s, mib(s.Budget), checked)
		var rows []table.Row
		for _, f := range s.Policies {
			rows = append(rows, table.Row{
				f.Policy, spread(2, f.P50), spread(2, f.P90), spread(2, f.P99), spread(0, f.Throughput),
				mib(f.MeanBytes), mib(f.PeakBytes), mib(f.IdleBytes), fmt.Sprintf("%.2f", f.DriverAllocations), fmt.Sprintf("%.2f", f.SwapIns),
			})
		}
		a.table(1, table.Row{"policy", "p50", "p90", "p99", "calls/s", "mean", "peak", "idle", "driver", "swap-ins"}, rows)
		if s.Workload == emptycache.Replayed {
			a.printf("A replayed call allocates nothing, so emptying finds next to nothing. The other workloads run with replay off.\n")
		}
	}
	for _, note := range r.Notes {
		a.printf("\n%s\n", note)
	}
	a.printf("\nRecommended: %v\n", r.Recommendation.Policy)
	for _, reason := range r.Recommendation.Reasons {
		a.printf("  %s\n", reason)
	}
}
