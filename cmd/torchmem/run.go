package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

func (a *app) runCommand() *cobra.Command {
	var (
		call callFlags
		save string
	)
	cmd := &cobra.Command{
		Use:   "run MODEL --input SPEC...",
		Short: "Call a model once and print its result",
		Long:  "Call a model once and print its result. Long tensors are shortened, except with --json.\n\n" + inputHelp,
		Example: `  torchmem run resnet50.pt --input 1x3x224x224
  torchmem run bert.pt --input ids.npy --input temperature=0.7 --json`,
		Args: operands("MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error { return a.run(cmd.Context(), args[0], call, save) },
	}
	call.add(cmd.Flags())
	cmd.Flags().StringVar(&save, "save", "", "also write the result's tensors into this `folder`, as 0.npy, 1.npy and so on")
	return cmd
}

func (a *app) run(ctx context.Context, path string, call callFlags, save string) error {
	arguments, err := call.arguments()
	if err != nil {
		return err
	}
	device, _, err := a.open(ctx)
	if err != nil {
		return err
	}
	model, err := device.Load(ctx, path)
	if err != nil {
		return err
	}
	defer model.Close()
	method, err := model.Info().Method(call.method)
	if err != nil {
		return err
	}
	args, err := arguments(method)
	if err != nil {
		return err
	}
	result, err := model.CallMethod(ctx, call.method, args...)
	if err != nil {
		return err
	}
	if save != "" {
		if err := saveTensors(save, result); err != nil {
			return err
		}
	}
	if a.json {
		output, err := torchbind.MarshalValue(result)
		if err != nil {
			return err
		}
		// Indenting would give each element a line.
		return json.NewEncoder(a.stdout).Encode(map[string]any{"device": device.String(), "output": json.RawMessage(output)})
	}
	a.printf("%s on %v\n", printable(method.String()), device)
	torchbind.Walk(result, func(path string, leaf any) { a.printf("result%s\n", printable(path+" = "+preview(leaf))) })
	return nil
}

func preview(leaf any) string {
	const shown = 8
	switch v := leaf.(type) {
	case nil:
		return "None"
	case string:
		return fmt.Sprintf("%q", v)
	case *torchbind.Tensor:
		count := min(v.Len(), shown)
		var items []string
		for _, value := range torchbind.FromBytes(v.DType(), v.Bytes()[:count*v.DType().Size()], count).Float64s() {
			if v.DType().IsFloat() {
				items = append(items, fmt.Sprintf("%.5g", value))
			} else {
				items = append(items, fmt.Sprintf("%.0f", value))
			}
		}
		if v.Len() > shown {
			items = append(items, "...")
		}
		return fmt.Sprintf("%v [%s]", v, strings.Join(items, " "))
	}
	return fmt.Sprint(leaf)
}

func saveTensors(dir string, result any) error {
	err, saved := os.MkdirAll(dir, 0o777), 0
	torchbind.Walk(result, func(_ string, leaf any) {
		tensor, ok := leaf.(*torchbind.Tensor)
		if !ok || err != nil {
			return
		}
		var file *os.File
		if file, err = os.Create(filepath.Join(dir, fmt.Sprintf("%d.npy", saved))); err == nil {
			err = errors.Join(inputspec.WriteNPY(file, tensor), file.Close())
		}
		saved++
	})
	return err
}
