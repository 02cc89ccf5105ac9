package oip

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/torchmem/torchmem/internal/textfile"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

const (
	platform       = "pytorch_libtorch"
	backend        = "pytorch"
	configFile     = "config.pbtxt"
	maxConfigBytes = 1 << 20
)

// defaultConfig is that of a model without a config.pbtxt. Like every parsed configuration, it is never changed.
var defaultConfig = withDefaults(&pb.ModelConfig{})

func withDefaults(c *pb.ModelConfig) *pb.ModelConfig {
	c.Platform, c.Backend = cmp.Or(c.Platform, platform), cmp.Or(c.Backend, backend)
	c.DefaultModelFilename = cmp.Or(c.DefaultModelFilename, "model.pt")
	if c.VersionPolicy.GetPolicyChoice() == nil {
		c.VersionPolicy = &pb.ModelVersionPolicy{
			PolicyChoice: &pb.ModelVersionPolicy_Latest_{Latest: &pb.ModelVersionPolicy_Latest{NumVersions: 1}},
		}
	}
	return c
}

func readConfig(path string) (*pb.ModelConfig, error) {
	text, err := textfile.Read(path, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	return parseConfig(text)
}

func parseConfig(text []byte) (*pb.ModelConfig, error) {
	c := &pb.ModelConfig{}
	if err := prototext.Unmarshal(text, c); err != nil {
		return nil, err
	}
	return c, checkConfig(withDefaults(c))
}

func checkConfig(c *pb.ModelConfig) error {
	switch latest := c.VersionPolicy.GetLatest(); {
	case c.Platform != platform:
		return fmt.Errorf("its platform is %q, and only %q is served", c.Platform, platform)
	case c.Backend != backend:
		return fmt.Errorf("its backend is %q, and only %q is served", c.Backend, backend)
	case !filepath.IsLocal(c.DefaultModelFilename):
		return fmt.Errorf("default_model_filename %q leaves the version's folder", c.DefaultModelFilename)
	case c.MaxBatchSize < 0:
		return errors.New("max_batch_size is negative")
	case latest != nil && latest.NumVersions == 0:
		return errors.New("version_policy.latest.num_versions must be at least 1")
	}
	for _, size := range c.GetDynamicBatching().GetPreferredBatchSize() {
		if size < 1 || size > c.MaxBatchSize {
			return fmt.Errorf("preferred_batch_size %d is not from 1 to max_batch_size, %d", size, c.MaxBatchSize)
		}
	}
	return cmp.Or(checkPorts("input", ports(c, c.Input)), checkPorts("output", ports(c, c.Output)))
}

// A port is an input or an output of a model.
type port struct {
	name     string
	datatype string // empty if it is not known
	// shape is what clients see, and inner what the model does if that differs. Both include any batch dimension, and
	// have -1 where a size varies.
	shape, inner []int64
	optional     bool
}

type declared interface {
	GetName() string
	GetDataType() pb.DataType
	GetDims() []int64
	GetReshape() *pb.ModelTensorReshape
}

func ports[T declared](c *pb.ModelConfig, declarations []T) []port {
	var batch []int64
	if c.MaxBatchSize > 0 {
		batch = []int64{-1}
	}
	list := make([]port, len(declarations))
	for i, d := range declarations {
		list[i] = port{name: d.GetName(), datatype: configDatatypes[d.GetDataType()], shape: slices.Concat(batch, d.GetDims())}
		if reshape := d.GetReshape(); reshape != nil {
			list[i].inner = append(append([]int64{}, batch...), reshape.Shape...)
		}
		if input, ok := any(d).(*pb.ModelInput); ok {
			list[i].optional = input.Optional
		}
	}
	return list
}

var configDatatypes = func() map[pb.DataType]string {
	names := map[pb.DataType]string{pb.DataType_TYPE_STRING: Bytes}
	for name := range dtypes {
		names[pb.DataType(pb.DataType_value["TYPE_"+name])] = name
	}
	return names
}()

func checkPorts(kind string, list []port) error {
	seen := map[string]bool{}
	for _, p := range list {
		switch {
		case p.name == "" || seen[p.name]:
			return fmt.Errorf("each %s needs a name of its own, and %q is not one", kind, p.name)
		case p.datatype == "":
			return fmt.Errorf("%s %q needs a data_type", kind, p.name)
		case slices.ContainsFunc(slices.Concat(p.shape, p.inner), func(size int64) bool { return size < -1 }):
			return fmt.Errorf("%s %q has a size below -1", kind, p.name)
		case p.inner != nil && (varying(p.shape) != varying(p.inner) || elements(p.shape) != elements(p.inner)):
			return fmt.Errorf("%s %q: dims and reshape must have as many elements, and as many sizes of -1", kind, p.name)
		}
		seen[p.name] = true
	}
	return nil
}

func varying(shape []int64) (count int) {
	for _, size := range shape {
		if size == -1 {
			count++
		}
	}
	return count
}

func matches(pattern, shape []int64) bool {
	return slices.EqualFunc(pattern, shape, func(want, got int64) bool { return want == -1 || want == got })
}

// reshape turns a shape that matches from into one that matches to. The sizes that vary keep their order.
func reshape(shape, from, to []int64) []int64 {
	result := slices.Clone(to)
	for i, size := range from {
		if size == -1 {
			result[slices.Index(result, -1)] = shape[i]
		}
	}
	return result
}

// honoured lists the settings that take effect. One that ends in a dot does so in part.
var honoured = strings.Fields(`name platform backend version_policy max_batch_size default_model_filename
	input. input.name input.data_type input.dims input.reshape input.optional input.format
	output. output.name output.data_type output.dims output.reshape output.label_filename
	dynamic_batching. dynamic_batching.preferred_batch_size dynamic_batching.max_queue_delay_microseconds
	dynamic_batching.default_queue_policy. dynamic_batching.default_queue_policy.max_queue_size`)

// ignoredSettings names what a configuration sets to no effect.
func ignoredSettings(message protoreflect.Message, prefix string) (names []string) {
	for field, value := range message.Range {
		switch name := prefix + string(field.Name()); {
		case slices.Contains(honoured, name):
		case field.IsMap() && name == "parameters":
			for key := range value.Map().Range {
				names = append(names, name+"."+key.String())
			}
		case !slices.Contains(honoured, name+"."):
			names = append(names, name)
		case field.IsList():
			for i := range value.List().Len() {
				names = append(names, ignoredSettings(value.List().Get(i).Message(), name+".")...)
			}
		default:
			names = append(names, ignoredSettings(value.Message(), name+".")...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// allows reports whether a version policy takes a version, given how many sound ones it has taken above it.
func allows(c *pb.ModelConfig, number int64, taken int) bool {
	if latest := c.VersionPolicy.GetLatest(); latest != nil {
		return taken < int(latest.NumVersions)
	}
	return c.VersionPolicy.GetAll() != nil || slices.Contains(c.VersionPolicy.GetSpecific().GetVersions(), number)
}
