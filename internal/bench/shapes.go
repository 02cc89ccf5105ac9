package bench

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// Shapes varies a fleet's inputs. The zero value gives those that the models of tools/export_models.py were traced with.
// tools/fleet_inputs.py makes the same shapes, in the same order, for the peers.
type Shapes struct {
	Batch int    // for all models
	DType string // of images
	// MinLength and MaxLength, if set, make the length of texts change on every call.
	MinLength, MaxLength int
}

const (
	// MaxTextLength keeps the inputs few, for there is one of each length.
	MaxTextLength = 4096
	// lengthStride is a prime past MaxTextLength, so stepping by it meets each length once.
	lengthStride = 7919
)

// imageScales tell the images apart for a deep network, which gives much the same answer to any noise of one strength.
var imageScales = [variants]float64{0.7, 0.85, 1, 1.15}

func isImage(name string) bool { return strings.HasPrefix(name, "image_") }
func isText(name string) bool  { return strings.HasPrefix(name, "text_") }

// model gives the file called name, with the specs of one of its rotating inputs. given is for a name of no known kind.
func (s Shapes) model(dir, name string, given []inputspec.Spec, variant int) (model Model, err error) {
	model = Model{name, filepath.Join(dir, name+".pt"), given}
	switch batch := cmp.Or(s.Batch, 1); {
	case isImage(name):
		model.Inputs, err = inputspec.ParseAll([]string{fmt.Sprintf("%dx3x224x224:%s", batch, cmp.Or(s.DType, "float32"))})
	case isText(name):
		length := 128
		if s.MaxLength > 0 {
			length = s.MinLength + variant*lengthStride%s.lengths()
		}
		model.Inputs, err = inputspec.ParseAll([]string{fmt.Sprintf("%dx%d:int64:30000", batch, length)})
	case len(given) == 0:
		err = fmt.Errorf("%s.pt starts with neither image_ nor text_, so describe its inputs with --input", name)
	}
	return model, err
}

func (s Shapes) lengths() int { return s.MaxLength - s.MinLength + 1 }

// inputs gives a model's rotating arguments.
func (s Shapes) inputs(name string, given []inputspec.Spec, method torchbind.Method) ([][]any, error) {
	count := variants
	if isText(name) && s.MaxLength > 0 {
		count = s.lengths()
	}
	inputs := make([][]any, count)
	for i := range inputs {
		model, err := s.model("", name, given, i)
		if err != nil {
			return nil, err
		}
		if inputs[i], err = inputspec.Arguments(model.Inputs, method, uint64(i)); err != nil {
			return nil, err
		}
		switch {
		case isImage(name):
			inputs[i][0] = scaled(inputs[i][0].(*torchbind.Tensor), imageScales[i])
		case !isText(name) && s.Batch > 0:
			batch, err := inputspec.NewBatch(inputs[i], nil)
			if err != nil {
				return nil, err
			}
			if inputs[i], err = batch.At(s.Batch); err != nil {
				return nil, err
			}
		}
	}
	return inputs, nil
}

func scaled(t *torchbind.Tensor, factor float64) *torchbind.Tensor {
	values := t.Float64s()
	for i := range values {
		values[i] *= factor
	}
	return torchbind.FromFloat64s(t.DType(), values, t.Shape()...)
}
