package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/manager/fit"
	"github.com/torchmem/torchmem/torchbind"
)

type fitFlags struct {
	call    callFlags
	budget  size
	batches []int
	dims    []string
	verify  bool
}

// fitted is what the fit command prints.
type fitted struct {
	*fit.Profile
	Predictions []verified `json:"predictions"`
	Largest     *fit.Limit `json:"largest,omitempty"`
	// RanCapped says, with --verify, whether Largest.Capped ran with the budget as a hard cap.
	RanCapped *bool `json:"ran_capped,omitempty"`
}

// verified is a prediction and, with --verify, the real run.
type verified struct {
	fit.Prediction
	Measured    *fit.Measurement `json:"measured,omitempty"`
	Error       *float64         `json:"error,omitempty"` // predicted over measured, less one
	OutOfMemory bool             `json:"out_of_memory,omitempty"`
}

func (a *app) fitCommand() *cobra.Command {
	var flags fitFlags
	cmd := &cobra.Command{
		Use:   "fit MODEL --input SPEC... --budget SIZE",
		Short: "Predict the peak at other batch sizes, and the largest batch that fits",
		Long: `Predict the peak at other batch sizes, and the largest batch that fits a budget. It runs four small batches, none larger
than the inputs' or than 4, and extrapolates each allocation. If that leaves a wide range for a larger batch, it
also runs 16 and 32.

The budget is compared with the peak of weights, inputs, activations, results and library workspaces, which is PyTorch's
max_memory_allocated. The CUDA context comes on top, and is shown beside it.

` + inputHelp,
		Example: "  torchmem fit resnet50.pt --input 4x3x224x224 --budget 8GiB --batch 64 --verify",
		Args:    operands("MODEL"),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.fit(cmd.Context(), args[0], flags) },
	}
	flags.call.add(cmd.Flags())
	cmd.Flags().Var(&flags.budget, "budget", "find the largest batch within this")
	cmd.Flags().IntSliceVar(&flags.batches, "batch", nil, "predict batch size `N`; repeatable (default: 2, 4 and 10 times the inputs')")
	cmd.Flags().StringSliceVar(&flags.dims, "batch-dim", nil,
		"each input's batch `dimension`, such as 1,none (default: 0, where it equals the first tensor's)")
	cmd.Flags().BoolVar(&flags.verify, "verify", false, "run each predicted batch, and give the error")
	return cmd
}

func parseBatchDims(texts []string) (dims []int, err error) {
	for _, text := range texts {
		dim := fit.NoBatch
		if text != "none" {
			if dim, err = strconv.Atoi(text); err != nil || dim < 0 {
				return nil, fmt.Errorf("--batch-dim takes a dimension from 0, or none, and not %q", text)
			}
		}
		dims = append(dims, dim)
	}
	return dims, nil
}

func (a *app) fit(ctx context.Context, path string, flags fitFlags) error {
	arguments, err := flags.call.arguments()
	if err != nil {
		return err
	}
	dims, err := parseBatchDims(flags.dims)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(flags.batches, func(batch int) bool { return batch < 1 || batch > fit.MaxBatch }) {
		return fmt.Errorf("--batch takes a whole number from 1 to %d", fit.MaxBatch)
	}
	if _, err := a.start(ctx); err != nil {
		return err
	}
	profile, err := fit.Measure(ctx, fit.Options{Device: a.device, Path: path, Method: flags.call.method, Arguments: arguments, BatchDims: dims})
	if errors.Is(err, fit.ErrFixedBatch) {
		return fmt.Errorf("%w\nIf the batch is another dimension, or an input has none, say so with --batch-dim", err)
	} else if err != nil {
		return err
	}

	f, batches := fitted{Profile: profile}, flags.batches
	if len(batches) == 0 {
		batches = []int{2 * profile.Batch, 4 * profile.Batch, 10 * profile.Batch}
	}
	if err := profile.Refine(ctx, max(slices.Max(batches), profile.Largest(int64(flags.budget)).Batch)); err != nil {
		return err
	}
	if flags.budget > 0 {
		f.Largest = new(profile.Largest(int64(flags.budget)))
		batches = append(batches, max(f.Largest.Batch, 1))
	}
	slices.Sort(batches)
	for _, batch := range slices.Compact(batches) {
		prediction, err := profile.Predict(batch)
		if err != nil {
			return err
		}
		f.Predictions = append(f.Predictions, verified{Prediction: prediction})
	}
	if flags.verify {
		if err := f.verify(ctx); err != nil {
			return err
		}
	}
	return a.print(f, func() { a.printFit(f, flags.verify) })
}

func (f *fitted) verify(ctx context.Context) error {
	// The capped run comes last, because cuDNN keeps any plan that it falls back to.
	for i := range f.Predictions {
		v := &f.Predictions[i]
		measured, err := f.Verify(ctx, v.Batch, torchbind.NoCap)
		if v.OutOfMemory = errors.Is(err, torchbind.ErrOutOfMemory); err == nil {
			v.Measured, v.Error = &measured, new(float64(v.Peak)/float64(max(measured.Peak, 1))-1)
		} else if !v.OutOfMemory {
			return fmt.Errorf("verifying batch %d: %w", v.Batch, err)
		}
	}
	if f.Largest == nil || f.Largest.Capped == 0 {
		return nil
	}
	_, err := f.Verify(ctx, f.Largest.Capped, f.Largest.Budget)
	if f.RanCapped = new(err == nil); err != nil && !errors.Is(err, torchbind.ErrOutOfMemory) {
		return fmt.Errorf("verifying batch %d under the cap: %w", f.Largest.Capped, err)
	}
	return nil
}

func (a *app) printFit(f fitted, verify bool) {
	a.printf("%s on %s (%s), with inputs %s\n", f.Model, f.Device, f.Product, strings.Join(f.Inputs, ", "))
	var measured []string
	for _, m := range f.Measured {
		measured = append(measured, fmt.Sprintf("%s at batch %d", mib(m.Peak), m.Batch))
	}
	a.printf("Measured peaks, in MiB: %s\n", strings.Join(measured, ", "))
	if len(f.Refused) > 0 {
		a.printf("The model refused the batches %v, so it may refuse some of those below.\n", f.Refused)
	}

	header := table.Row{"batch", "peak (MiB)", "low", "high", "workspaces"}
	if verify {
		header = append(header, "measured", "error", "reserved")
	}
	var rows []table.Row
	for _, v := range f.Predictions {
		row := table.Row{v.Batch, mib(v.Peak), mib(v.Low), mib(v.High), mib(v.Workspace)}
		if v.Measured != nil {
			row = append(row, mib(v.Measured.Peak), fmt.Sprintf("%+.1f%%", *v.Error*100), mib(v.Measured.Reserved))
		} else if v.OutOfMemory {
			row = append(row, "out of memory", "", "")
		}
		rows = append(rows, row)
	}
	a.printf("\n")
	a.table(0, header, rows)

	a.printf("\nA peak counts the weights (%s MiB), inputs, activations, results and library workspaces.\n", mib(f.WeightsBytes))
	outside, allowance := "the CUDA context and kernels", "Low and high allow for that, but are no guarantee."
	if f.Device == "cpu" {
		outside, allowance = "the program and its libraries", "On the CPU they count as tensors, so the range does not allow for that."
	}
	a.printf("On top of it, and of the budget, come %s (MiB: %s).\n", outside, mibIfKnown(f.ContextBytes))
	a.printf("Libraries choose their workspaces for each shape anew. %s\n", allowance)
	if last := f.Predictions[len(f.Predictions)-1]; last.Site != nil {
		a.printf("Batch %d peaks at %s\n", last.Batch, describeFitSite(last.Site))
	}
	if len(f.Irregular) > 0 {
		a.printf("Sites that grow irregularly, and widen the range: %d, such as %s\n", len(f.Irregular), describeFitSite(f.Irregular[0]))
	}
	a.printLargest(f)
	if slices.ContainsFunc(f.Predictions, func(v verified) bool {
		return v.Measured != nil && math.Abs(*v.Error) > 0.05 && (v.Measured.Peak < v.Low || v.Measured.Peak > v.High)
	}) {
		a.printf("\nA measured peak lies outside its range, so do not rely on these figures. The model works differently at\n" +
			"larger batches, as when it splits them into chunks. Give a larger batch in --input.\n")
	}
}

func describeFitSite(site *torchbind.Site) string {
	text := site.Operator
	if site.Module != "" {
		text += " in " + site.Module
	}
	if frame := site.UserFrame(); frame.File != "" {
		text += ", " + frame.String()
	}
	return text
}

func (a *app) printLargest(f fitted) {
	switch l := f.Largest; {
	case l == nil:
	case l.Batch == 0:
		a.printf("\nNo batch fits %s.\n", humanize.IBytes(uint64(l.Budget)))
	default:
		a.printf("\nThe largest batch that fits %s MiB is %d.\n", mib(l.Budget), l.Batch)
		a.printf("If that is a hard cap, rounding and fragmentation leave room for %d, or %d at the high end.\n", l.Capped, l.Cautious)
		if f.RanCapped != nil && *f.RanCapped {
			a.printf("Batch %d ran under that cap.\n", l.Capped)
		} else if f.RanCapped != nil {
			a.printf("Batch %d ran out of memory under that cap.\n", l.Capped)
		}
	}
}
