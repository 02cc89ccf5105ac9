package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/demo"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/torchbind"
)

func (a *app) demoCommand() *cobra.Command {
	var budget size
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Serve six built-in models under a budget too small for them, then report on one",
		Args:  operands(),
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context(), int64(budget)) },
	}
	cmd.Flags().Var(&budget, "budget", "the budget (default: 96MiB on the CPU, 160MiB on a GPU)")
	return cmd
}

// served is the first half of the demo.
type served struct {
	Stats    manager.Stats  `json:"manager"`
	PeakUsed int64          `json:"peak_used_bytes"`
	MaxError float64        `json:"max_error"` // against PyTorch's results
	Millis   float64        `json:"mean_call_ms"`
	Report   *report.Report `json:"report"`
}

func (a *app) demo(ctx context.Context, budget int64) error {
	device, _, err := a.open(ctx)
	if err != nil {
		return err
	}
	if budget == 0 {
		if budget = 96 << 20; device.IsCUDA() {
			budget += 64 << 20 // cuBLAS's workspace and the graphs' pool
		}
	}
	dir, err := os.MkdirTemp("", "torchmem-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	models, err := demo.Extract(dir)
	if err != nil {
		return err
	}
	result, err := serveDemo(ctx, manager.Config{Device: a.device, Budget: budget}, models)
	if err != nil {
		return err
	}
	first := models[0]
	result.Report, err = report.Run(ctx, report.Options{Device: a.device, Path: first.Path,
		Arguments: func(torchbind.Method) ([]any, error) { return []any{first.Inputs[0]}, nil }})
	if err != nil {
		return err
	}
	result.Report.Model = first.Name
	return a.print(result, func() { a.printDemo(result) })
}

func serveDemo(ctx context.Context, config manager.Config, models []demo.Model) (result served, err error) {
	const rounds, tolerance = 10, 1e-2
	m, err := manager.New(config)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	for _, model := range models {
		if err := m.Register(ctx, model.Name, model.Path, manager.WithExample(model.Inputs[0])); err != nil {
			return result, err
		}
	}
	var spent time.Duration
	for i := range rounds * len(models) {
		model, variant := models[i%len(models)], i/len(models)%2
		start := time.Now()
		got, err := m.Infer(ctx, model.Name, model.Inputs[variant])
		if spent += time.Since(start); err != nil {
			return result, err
		}
		difference, err := torchbind.Difference(got, model.Wants[variant])
		if err != nil || difference > tolerance {
			return result, errors.Join(fmt.Errorf("%s differs from PyTorch by %.2g", model.Name, difference), err)
		}
		result.Stats = m.Stats()
		result.MaxError, result.PeakUsed = max(result.MaxError, difference), max(result.PeakUsed, result.Stats.Used)
	}
	result.Millis = spent.Seconds() * 1000 / float64(rounds*len(models))
	return result, nil
}

func (a *app) printDemo(r served) {
	var (
		rows  []table.Row
		total int64
	)
	for _, m := range r.Stats.Models {
		total += m.WeightsBytes
		rows = append(rows, table.Row{m.Name, m.Tier, mib(m.WeightsBytes), m.Calls, m.Replays, m.SwapIns, m.Evictions})
	}
	a.printf("Served %s MiB of models in turn on %s, under a budget of %s MiB.\n\n", mib(total), r.Stats.Device, mib(r.Stats.Budget))
	a.table(2, table.Row{"model", "now in", "MiB", "calls", "replays", "swap-ins", "evictions"}, rows)
	a.printf("\nAt most %s MiB was in use. A call took %.2f ms with its swap-in, and was within %.1g of PyTorch's result.\n\n",
		mib(r.PeakUsed), r.Millis, r.MaxError)
	a.printStages(r.Report)
	a.printSites("What the model's code held at the peak", r.Report.PeakSites)
}
