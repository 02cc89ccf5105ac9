package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/manager/report"
)

func (a *app) reportCommand() *cobra.Command {
	var (
		call       callFlags
		formats    formatFlags
		options    report.Options
		limit      size
		iterations count
	)
	calls := count(3)
	cmd := &cobra.Command{
		Use:   "report MODEL --input SPEC...",
		Short: "Account for a model's memory at each stage, and name the lines behind its peak and its leaks",
		Long: `Account for a model's memory at each stage, from the start of the process to the release of all it
took, and name the lines of Python behind its peak and its leaks.

  allocated  live tensors and library workspaces, when the stage ended
  peak       the most that was allocated during the stage
  reserved   held by libtorch's allocator, cached blocks included
  process    the driver's figure for the process on a GPU; resident memory on the CPU

If the model runs out of memory, the report is still printed, and the exit status is 1.

` + inputHelp,
		Example: `  torchmem report vgg19.pt --input 1x3x224x224
  torchmem report vgg19.pt --input 64x3x224x224 --cap 2GiB
  torchmem report vgg19.pt --input 8x3x224x224 --iterations 100 --what-if all`,
		Args: operands("MODEL"),
	}
	flags := cmd.Flags()
	call.add(flags)
	formats.add(flags)
	flags.Var(&calls, "calls", "how many calls to make, each a stage")
	flags.Var(&iterations, "iterations", "make this many more calls, and tell a leak from warm-up")
	flags.Var(&limit, "cap", "limit the allocator, or be the manager's budget, and say who ran out")
	flags.BoolVar(&options.Managed, "managed", false, "run through the manager, with paged weights and CUDA graphs")
	flags.StringSliceVar(&options.WhatIfs, "what-if", nil, "also try these `names`: "+strings.Join(report.WhatIfNames(), ", "))

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if options.Arguments, err = call.arguments(); err != nil {
			return err
		}
		if err := formats.check(args[0]); err != nil {
			return err
		}
		if _, err := a.start(cmd.Context()); err != nil {
			return err
		}
		options.Device, options.Path, options.Method = a.device, args[0], call.method
		options.Calls, options.Iterations, options.Cap = int(calls), int(iterations), int64(limit)
		r, err := report.Run(cmd.Context(), options)
		if err != nil {
			return err
		}
		err = errors.Join(a.print(r, func() { a.printReport(r) }), formats.write(r))
		if r.OutOfMemory != nil {
			err = errors.Join(err, errors.New(printable(r.OutOfMemory.String())))
		}
		return err
	}
	return cmd
}
