package oip

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/torchmem/torchmem/internal/textfile"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// maxLabelBytes is many times the labels of ImageNet-21k.
const maxLabelBytes = 8 << 20

// labelsFor reads the labels of the outputs that a request wants as classes. It is done before the call, which may
// write state, and each time, so that a changed file needs no reload.
func (s *Service) labelsFor(request Request, config *pb.ModelConfig) (map[string][]string, error) {
	if slices.ContainsFunc(slices.Collect(maps.Values(request.Classes)), func(count int) bool { return count < 1 }) {
		return nil, invalid("the parameter %s must be a whole number above 0", Classification)
	}
	labels := map[string][]string{}
	for _, output := range config.Output {
		if request.Classes[output.Name] == 0 || output.LabelFilename == "" {
			continue
		}
		if !filepath.IsLocal(output.LabelFilename) {
			return nil, fmt.Errorf("label_filename %q leaves the model's folder", output.LabelFilename)
		}
		text, err := textfile.Read(filepath.Join(s.dir, request.Model, output.LabelFilename), maxLabelBytes)
		if err != nil {
			return nil, fmt.Errorf("the labels of output %q: %w", output.Name, err)
		}
		labels[output.Name] = strings.Split(string(text), "\n")
	}
	return labels, nil
}

// classify gives the count highest elements of t, or of each of its rows, as Triton writes them: VALUE:INDEX[:LABEL].
func classify(t Tensor, count int, labels []string, batched bool) (Tensor, error) {
	classes := Tensor{Name: t.Name, Datatype: Bytes}
	if batched && len(t.Shape) > 0 {
		classes.Shape = []int64{t.Shape[0]}
	}
	rows := int(elements(classes.Shape))
	width := int(elements(t.Shape)) / max(rows, 1)
	count = min(count, width)
	classes.Shape = append(classes.Shape, int64(count))
	switch dtype, _ := t.DType(); {
	case t.Datatype == Bytes || t.Datatype == "BOOL":
		return t, invalid("output %q is %s, and only numbers have classes", t.Name, t.Datatype)
	case rows*count > maxItems:
		return t, fmt.Errorf("%w: output %q would have %d classes, and the limit is %d", ErrRequestTooLarge, t.Name, rows*count, maxItems)
	case count == 0:
	case dtype == torchbind.Int64: // which a float64 would round
		values, err := torchbind.Data[int64](t.Torch())
		classes.Data = highest(values, "%d:%d", width, count, labels)
		return classes, err
	case dtype == torchbind.Uint64:
		values, err := torchbind.Data[uint64](t.Torch())
		classes.Data = highest(values, "%d:%d", width, count, labels)
		return classes, err
	case dtype.IsFloat():
		classes.Data = highest(t.Torch().Float64s(), "%f:%d", width, count, labels)
	default:
		classes.Data = highest(t.Torch().Float64s(), "%.0f:%d", width, count, labels)
	}
	return classes, nil
}

// highest puts equal values in the order of their indices, and NaN last.
func highest[T cmp.Ordered](values []T, format string, width, count int, labels []string) (data []byte) {
	order := make([]int, width)
	for row := range slices.Chunk(values, width) {
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(row[b], row[a]), a-b) })
		for _, i := range order[:count] {
			class := fmt.Sprintf(format, row[i], i)
			if i < len(labels) && labels[i] != "" {
				class += ":" + labels[i]
			}
			data = AppendString(data, class)
		}
	}
	return data
}
