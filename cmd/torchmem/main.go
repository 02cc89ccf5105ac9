// Command torchmem serves, runs, measures and benchmarks TorchScript models under a memory budget.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/torchbind"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills a call that cannot be interrupted
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr}
	root := &cobra.Command{
		Use:           "torchmem",
		Short:         "Serve, run, measure and benchmark TorchScript models under a memory budget",
		Long:          "Serve, run, measure and benchmark TorchScript models under a memory budget.\n\nA TorchScript file is code. Load only files that you trust.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	a.addFlags(root.PersistentFlags())
	root.AddCommand(a.serveCommand(), a.runCommand(), a.inspectCommand(), a.reportCommand(), a.fitCommand(), a.benchCommand(), a.simulateCommand(), a.demoCommand(), a.diffCommand(), a.renderCommand(), a.setupCommand(), a.doctorCommand())

	a.addVersion(root)
	addCompletions(root)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	var raised *torchbind.Error
	if errors.As(err, &raised) && raised.Trace != "" {
		fmt.Fprintln(stderr, raised.Trace)
	}
	fmt.Fprintln(stderr, "torchmem:", err)
	return 1
}

// operands accepts exactly the named operands.
func operands(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing; usage: %s", names[len(args)], cmd.UseLine())
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q; usage: %s", args[len(names)], cmd.UseLine())
		}
		return nil
	}
}
