package main

import (
	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/manager/report"
)

func (a *app) reportCommand() *cobra.Command {
	var call callFlags
	calls := count(3)
	cmd := &cobra.Command{
		Use:   "report MODEL --input SPEC...",
		Short: "Measure a model's memory at each stage, from start to release",
		Long: `Measure a model's memory at each stage, from the start of the process to the release of all it took.

  allocated  live tensors and library workspaces, when the stage ended
  peak       the most that was allocated during the stage
  reserved   held by libtorch's allocator, cached blocks included
  process    the driver's figure for the process on a GPU; resident memory on the CPU

` + inputHelp,
		Example: "  torchmem report vgg19.pt --input 1x3x224x224 --device cuda",
		Args:    operands("MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			arguments, err := call.arguments()
			if err != nil {
				return err
			}
			if _, err := a.start(cmd.Context()); err != nil {
				return err
			}
			r, err := report.Run(cmd.Context(), report.Options{
				Device: a.device, Path: args[0], Method: call.method, Calls: int(calls), Arguments: arguments,
			})
			if err != nil {
				return err
			}
			return a.print(r, func() { a.printReport(r) })
		},
	}
	call.add(cmd.Flags())
	cmd.Flags().Var(&calls, "calls", "how many calls to make")
	return cmd
}

func (a *app) printReport(r *report.Report) {
	a.printf("%s on %s (%s), libtorch %s\nWeights: %s MiB (%s bytes)\n\n",
		r.Model, r.Device, r.Product, r.Libtorch, mib(r.WeightsBytes), humanize.Comma(r.WeightsBytes))
	var rows []table.Row
	for _, s := range r.Stages {
		rows = append(rows, table.Row{s.Name, mib(s.Allocated), mib(s.Peak), mib(s.Reserved), mibIfKnown(s.Process)})
	}
	a.table(1, table.Row{"stage (MiB)", "allocated", "peak", "reserved", "process"}, rows)
}
