package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem"
	"github.com/torchmem/torchmem/internal/setup"
	"github.com/torchmem/torchmem/torchbind"
)

func (a *app) setupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "setup",
		Short: "Find or install libtorch, and build the shim against it",
		Long: `Find libtorch in $LIBTORCH, the active Python or $CONDA_PREFIX, or else install one into the cache, and build the
shim against it. No root is needed. Other commands do the same on first use.`,
		Args: operands(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, runtime, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(runtime, func() { a.printf("Ready: libtorch %s on %s.\n", runtime.Version, a.device) })
		},
	}
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what was found on this machine, and what to do next",
		Long:  "Say what was found on this machine, and what to do next. It installs and builds nothing.",
		Args:  operands(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			d := a.diagnose(cmd.Context())
			if err := a.print(d, func() { a.printDiagnosis(d) }); err != nil || len(d.Problems) == 0 {
				return err
			}
			return errors.New("not ready")
		},
	}
}

type diagnosis struct {
	setup.Report
	Device string `json:"device,omitempty"` // that commands will use
}

func (a *app) diagnose(ctx context.Context) diagnosis {
	d := diagnosis{Report: setup.Diagnose(ctx, torchmem.Source)}
	if !d.ShimBuilt {
		return d
	}
	device, _, err := a.open(ctx)
	switch {
	case errors.Is(err, torchbind.ErrNoDevice):
		d.Problems = append(d.Problems, setup.Problem{What: err.Error(),
			Cure: "use --device cpu, or check nvidia-smi and CUDA_VISIBLE_DEVICES, and that libtorch is a CUDA build"})
	case err != nil:
		d.Problems = append(d.Problems, setup.Problem{What: err.Error(), Cure: "delete " + d.Shim + " and run `torchmem setup`"})
	default:
		d.Device = fmt.Sprintf("%v (%s)", device, device.Product())
	}
	return d
}

func (a *app) printDiagnosis(d diagnosis) {
	line := func(name, value string) {
		if value == "" {
			value = "none"
		}
		a.printf("%-14s %s\n", name, value)
	}
	tool := func(name string, tool *setup.Tool) {
		if tool == nil {
			tool = &setup.Tool{}
		}
		line(name, strings.TrimSpace(tool.Path+" "+tool.Version))
	}
	libtorch := ""
	if t := d.Libtorch; t != nil {
		libtorch = fmt.Sprintf("%s, %s, in %s (%s)", t.Version, map[bool]string{true: "CUDA", false: "CPU only"}[t.CUDA], t.Dir, t.Origin)
	}
	line("libtorch", libtorch)
	for _, skipped := range d.Skipped {
		line("  passed over", fmt.Sprintf("%s (%s): %s", skipped.Dir, skipped.Origin, skipped.Reason))
	}
	line("NVIDIA driver", map[bool]string{true: "found"}[d.Driver])
	line("CUDA headers", strings.Join(d.CUDAHeaders, ", "))
	tool("C++ compiler", d.Compiler)
	tool("CMake", d.CMake)
	line("installer", d.Installer)
	line("cache", d.Cache)
	line("shim", map[bool]string{true: d.Shim, false: "not built"}[d.ShimBuilt])
	line("device", d.Device)
	for _, problem := range append(d.Problems, d.Warnings...) {
		a.printf("\n%s\n  To fix: %s\n", problem.What, problem.Cure)
	}
	if len(d.Problems) == 0 {
		a.printf("\nReady.\n")
	}
}
