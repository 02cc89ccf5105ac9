package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// An inspection is all that `inspect` finds.
type inspection struct {
	Model string `json:"model"`
	torchbind.Info
	Groups    []weightGroup      `json:"groups"`
	Shared    [][]string         `json:"shared"` // the names on each storage that has several
	Writable  []string           `json:"writable"`
	FastPaths []fastPath         `json:"fast_paths"`
	Tensors   []torchbind.Weight `json:"tensors"`
}

// A weightGroup is the tensors of one module, kind and dtype.
type weightGroup struct {
	Module  string               `json:"module"`
	Kind    torchbind.WeightKind `json:"kind"`
	DType   string               `json:"dtype,omitempty"`
	Tensors int                  `json:"tensors"`
	Bytes   int64                `json:"bytes"`
}

func (a *app) inspectCommand() *cobra.Command {
	var call callFlags
	depth := count(1)
	cmd := &cobra.Command{
		Use:   "inspect MODEL",
		Short: "Show a model's methods, weights and state, and which fast paths apply",
		Long: `Show a model's methods, weights and state, and which fast paths apply on a GPU. That needs no GPU, and
reads no weights unless the model computes with them as it loads.

  paging   eviction drops the weights and copies nothing
  overlap  a call starts while its weights are still arriving
  replay   a repeated shape runs as a CUDA graph

Only a capture shows for certain that a call can be replayed. With --input, on a GPU, the model is run to try one.

` + inputHelp,
		Example: "  torchmem inspect resnet152.pt --depth 2\n  torchmem inspect bert.pt --input 1x128:int64 --json",
		Args:    operands("MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			found, err := a.inspect(cmd.Context(), args[0], call, int(depth))
			if err != nil {
				return printableError(err)
			}
			return a.printInspection(found)
		},
	}
	call.add(cmd.Flags())
	cmd.Flags().Var(&depth, "depth", "how many levels of modules get rows of their own, below any that holds all the weights")
	return cmd
}

func (a *app) inspect(ctx context.Context, path string, call callFlags, depth int) (*inspection, error) {
	arguments, err := call.arguments()
	if err != nil {
		return nil, err
	}
	if _, err := a.start(ctx); err != nil {
		return nil, err
	}
	in, err := readInspection(ctx, path)
	if err != nil {
		return nil, err
	}
	in.Groups, in.Shared, in.Writable = groupWeights(in.Tensors, depth), sharedStorages(in.Tensors), []string{}
	for _, w := range in.Tensors {
		if w.Writable {
			in.Writable = append(in.Writable, w.Name)
		}
	}

	var tried *manager.ModelStats
	if len(call.inputs) > 0 || call.method != "forward" {
		method, err := in.Method(call.method)
		if err != nil {
			return nil, err
		}
		args, err := arguments(method)
		if err != nil {
			return nil, err
		}
		if a.device != "cpu" && method.NoReplay == "" {
			if tried, err = tryReplay(ctx, a.device, path, method.Name, args); err != nil {
				return nil, err
			}
		}
	}
	in.FastPaths = []fastPath{pagingPath(in.Tensors)}
	for _, method := range in.Methods {
		outcome := tried
		if method.Name != call.method {
			outcome = nil
		}
		overlap, replay := methodPaths(method, in.FastPaths[0], outcome)
		in.FastPaths = append(in.FastPaths, overlap, replay)
	}
	return in, nil
}

// readInspection parses the model for the CPU. The analysis of its code is the same for a GPU, and no context starts.
func readInspection(ctx context.Context, path string) (*inspection, error) {
	cpu, err := torchbind.OpenDevice("cpu")
	if err != nil {
		return nil, err
	}
	file, err := torchbind.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	model, err := cpu.LoadPaged(ctx, file, torchbind.PagingOptions{})
	if err != nil {
		return nil, err
	}
	weights, err := model.Weights()
	return &inspection{Model: path, Info: model.Info(), Tensors: weights}, errors.Join(err, model.Close())
}

// groupWeights adds up tensors, in order of appearance. A module deeper than depth counts as its ancestor.
func groupWeights(weights []torchbind.Weight, depth int) []weightGroup {
	depth += wrapperLevels(weights)
	groups, index := []weightGroup{}, map[weightGroup]int{}
	for _, w := range weights {
		levels := strings.Split(w.Module, ".")
		key := weightGroup{Module: strings.Join(levels[:min(depth, len(levels))], "."), Kind: w.Kind, DType: w.DType}
		if w.Kind == torchbind.WeightPacked {
			key.Module = "" // only their total is known
		}
		at, found := index[key]
		if !found {
			at, index[key], groups = len(groups), len(groups), append(groups, key)
		}
		groups[at].Tensors++
		groups[at].Bytes += w.Bytes
	}
	return groups
}

// wrapperLevels counts the modules that only wrap one other, as an export wrapper does. Alone they would make one row.
func wrapperLevels(weights []torchbind.Weight) int {
	var common []string
	for _, w := range weights {
		if w.Kind == torchbind.WeightConstant {
			continue
		}
		levels := strings.Split(w.Module, ".")
		if common == nil {
			common = levels
		}
		same := 0
		for same < min(len(common), len(levels)) && common[same] == levels[same] {
			same++
		}
		common = common[:same]
	}
	return len(common)
}

func sharedStorages(weights []torchbind.Weight) [][]string {
	names := make([][]string, len(weights))
	for _, w := range weights {
		if w.Storage >= 0 {
			names[w.Storage] = append(names[w.Storage], w.Name)
		}
	}
	return slices.DeleteFunc(names, func(sharing []string) bool { return len(sharing) < 2 })
}
