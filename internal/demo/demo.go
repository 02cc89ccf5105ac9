// Package demo embeds six TorchScript models, so that a demonstration needs
// neither Python nor a download. Each has 24 to 48 MiB of weights, which repeat
// a short pattern and so compress well. tools/export_demo.py makes them.
package demo

import (
	"compress/gzip"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/torchmem/torchmem/torchbind"
)

//go:embed models
var embedded embed.FS

// A Model is a TorchScript file whose forward takes one tensor and returns one.
// Wants[i] is what PyTorch returned for Inputs[i] on the CPU.
type Model struct {
	Name, Path string
	Inputs     []*torchbind.Tensor
	Wants      []*torchbind.Tensor
}

// Extract writes the models into dir, which it creates if need be. They take about 200 MiB.
func Extract(dir string) ([]Model, error) {
	index, err := readIndex()
	if err != nil {
		return nil, fmt.Errorf("reading the index of demo models: %w", err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("extracting the demo models: %w", err)
	}
	models := make([]Model, len(index))
	for i, e := range index {
		path := filepath.Join(dir, e.Name+".pt")
		if err := gunzip(path, "models/"+e.Name+".pt.gz"); err != nil {
			return nil, fmt.Errorf("extracting demo model %s: %w", e.Name, err)
		}
		models[i] = Model{Name: e.Name, Path: path, Inputs: tensors(e.Inputs), Wants: tensors(e.Wants)}
	}
	return models, nil
}

type indexEntry struct {
	Name          string
	Inputs, Wants []indexTensor
}

type indexTensor struct {
	DType torchbind.DType
	Shape []int
	Data  []byte
}

func readIndex() ([]indexEntry, error) {
	text, err := embedded.ReadFile("models/index.json")
	if err != nil {
		return nil, err
	}
	var index []indexEntry
	err = json.Unmarshal(text, &index)
	return index, err
}

func tensors(stored []indexTensor) []*torchbind.Tensor {
	result := make([]*torchbind.Tensor, len(stored))
	for i, s := range stored {
		result[i] = torchbind.FromBytes(s.DType, s.Data, s.Shape...)
	}
	return result
}

// gunzip expands the embedded file called name to path.
func gunzip(path, name string) error {
	packed, err := embedded.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = packed.Close() }()
	content, err := gzip.NewReader(packed)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
