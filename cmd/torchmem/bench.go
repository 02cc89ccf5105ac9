package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/manager"
)

func (a *app) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure torchmem beside stock libtorch",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.benchSwapCommand(), a.benchFleetCommand(), a.benchAnswersCommand(), a.benchEmptyCacheCommand())
	return cmd
}

type swapFlags struct {
	inputs []string
	rounds count
	budget size
}

func (a *app) benchSwapCommand() *cobra.Command {
	flags := swapFlags{rounds: 40}
	cmd := &cobra.Command{
		Use:   "swap MODELS_DIR",
		Short: "Time resident and evicted calls of each model in a folder",
		Long: `Time each .pt file in a folder, through the manager and in stock libtorch. Figures are medians, from host input to
host output. Inputs rotate, and each of the manager's results is compared with libtorch's.

  copy     one bare copy of all the weights: from pinned memory to a GPU, or within memory on the CPU
  warm     a call of a resident model
  swap-in  a call of a model that is wholly evicted: to pinned memory, or on the CPU to its file
  cold     Register and the first call, of a file that is in the page cache
  to       libtorch's Module::to from the CPU, and a call
  reload   libtorch's load of the file, and a call

Files named image_* and text_* get inputs that fit the models of tools/export_models.py. All others get --input.

` + inputHelp,
		Example: "  python3 tools/export_models.py models\n  torchmem bench swap models --device cuda",
		Args:    operands("MODELS_DIR"),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.benchSwap(cmd.Context(), args[0], flags) },
	}
	cmd.Flags().StringArrayVarP(&flags.inputs, "input", "i", nil, "an argument's `SPEC`; repeatable")
	cmd.Flags().Var(&flags.rounds, "rounds", "warm calls to time; half as many swap-ins are timed")
	cmd.Flags().Var(&flags.budget, "budget", "the manager's budget, which libtorch's copy of the model shares (default: from free memory)")
	return cmd
}

func (a *app) benchSwap(ctx context.Context, dir string, flags swapFlags) (err error) {
	inputs, err := inputspec.ParseAll(flags.inputs)
	if err != nil {
		return err
	}
	models, err := bench.Models(dir, inputs)
	if err != nil {
		return err
	}
	device, runtime, err := a.open(ctx)
	if err != nil {
		return err
	}
	m, err := manager.New(manager.Config{Device: a.device, Budget: int64(flags.budget)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()

	var results []bench.SwapResult
	for i, model := range models {
		fmt.Fprintf(a.stderr, "[%d/%d] %s\n", i+1, len(models), model.Name)
		result, err := bench.Swap(ctx, m, device, model, int(flags.rounds))
		if err != nil {
			return fmt.Errorf("%s: %w", model.Name, err)
		}
		results = append(results, result)
	}
	all := map[string]any{"device": device.String(), "product": device.Product(), "libtorch": runtime.Version, "models": results}
	return a.print(all, func() {
		a.printf("%v (%s), libtorch %s; times in ms\n\n", device, device.Product(), runtime.Version)
		a.printSwap(results, device.IsCUDA())
	})
}

func (a *app) printSwap(results []bench.SwapResult, onGPU bool) {
	var rows []table.Row
	for _, r := range results {
		row := table.Row{r.Name, mib(r.WeightsBytes)}
		for _, ms := range []float64{r.Copy, r.Warm, r.SwapIn, r.ColdLoad, r.LibtorchWarm, r.LibtorchTo, r.LibtorchReload} {
			row = append(row, fmt.Sprintf("%.3f", ms))
		}
		verdict := "not repeatable"
		if r.MaxError != nil {
			verdict = fmt.Sprintf("%.1g", *r.MaxError)
		}
		rows = append(rows, append(row, verdict))
	}
	a.table(1, table.Row{"model", "MiB", "copy", "warm", "swap-in", "cold", "libtorch warm", "to", "reload", "error"}, rows)
	for _, r := range results {
		if onGPU && r.NoReplay != "" {
			a.printf("%s is not replayed: %s\n", r.Name, r.NoReplay)
		}
	}
}
