package oip

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// A kind is a TorchScript type, as far as the protocol can carry it.
type kind struct {
	element  string // a key of elementDatatypes, or empty if no tensor can stand for the type
	list     bool
	dict     bool // Dict[str, Tensor]
	optional bool
}

var elementDatatypes = map[string]string{"Tensor": "", "int": "INT64", "float": "FP64", "bool": "BOOL", "str": Bytes}

// unwrap gives T for outer[T].
func unwrap(annotation, outer string) (string, bool) {
	if inner, ok := strings.CutPrefix(annotation, outer+"["); ok {
		return strings.TrimSuffix(inner, "]"), true
	}
	return annotation, false
}

func parseKind(annotation string) (k kind) {
	annotation, k.optional = unwrap(annotation, "Optional")
	k.dict = annotation == "Dict[str, Tensor]"
	annotation, k.list = unwrap(annotation, "List")
	if _, ok := elementDatatypes[annotation]; ok {
		k.element = annotation
	}
	return k
}

func (k kind) scalar() bool { return k.element != "" && k.element != "Tensor" && !k.list }

// joinable is false for a list of tensors too, since such a model answers with a list, and not with more rows.
func (k kind) joinable() bool { return !k.scalar() && (!k.list || k.element != "Tensor") }

func (k kind) port(name string, batched bool) port {
	p := port{name: name, datatype: elementDatatypes[k.element], shape: []int64{-1}, optional: k.optional}
	if k.scalar() {
		p.shape = []int64{1}
	}
	if batched {
		p.shape = append([]int64{-1}, p.shape...)
	}
	return p
}

type parameter struct {
	torchbind.Parameter
	kind
}

// A signature maps the protocol's named tensors to and from the arguments and the result of forward.
type signature struct {
	forward    torchbind.Method
	parameters []parameter
	maxBatch   int64
	// inputs and outputs are those of config.pbtxt, or else what the schema tells.
	inputs, outputs []port
	// declared gives each input of config.pbtxt its place in inputs and its parameter. It is nil if there are none.
	declared        map[string]binding
	declaresOutputs bool
	knowsOutputs    bool // outputs lists all that a call can give
}

type binding struct{ port, parameter int }

// newSignature describes a tensor that config does not as having the traced datatype. Requests need not keep to that.
func newSignature(forward torchbind.Method, config *pb.ModelConfig, traced string) (*signature, error) {
	s := &signature{
		forward: forward, maxBatch: int64(config.MaxBatchSize),
		inputs: ports(config, config.Input), outputs: ports(config, config.Output), declaresOutputs: len(config.Output) > 0,
	}
	for _, p := range forward.Parameters {
		k := parseKind(p.Type)
		if k.element == "" && !k.dict && !k.optional && !p.HasDefault {
			return nil, fmt.Errorf("%w: the protocol cannot carry %s: %s; export the model with tensors there", errMismatch, p.Name, p.Type)
		}
		s.parameters = append(s.parameters, parameter{p, k})
	}
	if s.knowsOutputs = true; !s.declaresOutputs {
		s.outputs, s.knowsOutputs = schemaOutputs(forward.Result, s.maxBatch > 0)
	}
	if len(s.inputs) > 0 {
		err := s.declare()
		if err != nil && (config.GetSequenceBatching() != nil || len(config.BatchInput) > 0) {
			err = fmt.Errorf("%w; this server does not supply the inputs of sequence_batching or batch_input, so declare and send them", err)
		}
		return s, err
	}
	for _, p := range s.parameters {
		if p.element != "" {
			p.optional = p.optional || p.HasDefault
			input := p.port(p.Name, s.maxBatch > 0)
			input.datatype = cmp.Or(input.datatype, traced)
			s.inputs = append(s.inputs, input)
		}
	}
	return s, nil
}

// indexIn gives the 3 of NAME__3.
func indexIn(name string) (int, bool) {
	at := strings.LastIndex(name, "__")
	if at < 0 {
		return 0, false
	}
	index, err := strconv.ParseUint(name[at+2:], 10, 31)
	return int(index), err == nil
}

// parameterFor finds an input's parameter by its name, or as an entry of a dictionary, or by the index in its name.
func (s *signature) parameterFor(name string) (int, bool) {
	if i := slices.IndexFunc(s.parameters, func(p parameter) bool { return p.Name == name && !p.dict }); i >= 0 {
		return i, true
	}
	if i, ok := indexIn(name); ok && i < len(s.parameters) && !s.parameters[0].dict {
		return i, true
	}
	i := slices.IndexFunc(s.parameters, func(p parameter) bool { return p.dict })
	return i, i >= 0
}

// declare binds the inputs of config.pbtxt. As in Triton, they go in their order unless every name finds a parameter.
func (s *signature) declare() error {
	inOrder := slices.ContainsFunc(s.inputs, func(p port) bool {
		_, ok := s.parameterFor(p.name)
		return !ok
	})
	s.declared = map[string]binding{}
	taken := make([]bool, len(s.parameters))
	for i, input := range s.inputs {
		at := i
		if !inOrder {
			at, _ = s.parameterFor(input.name)
		}
		if at >= len(s.parameters) || taken[at] && !s.parameters[at].dict {
			return fmt.Errorf("%w: input %q of %s has no parameter of its own in %v", errMismatch, input.name, configFile, s.forward)
		}
		if err := s.parameters[at].takes(input.name, input.datatype); err != nil {
			return fmt.Errorf("%w: %s: %w", errMismatch, configFile, err)
		}
		s.declared[input.name], taken[at] = binding{i, at}, true
	}
	if missing := s.missing(taken); missing != "" {
		return fmt.Errorf("%w: %s has no input for %s in %v", errMismatch, configFile, missing, s.forward)
	}
	return nil
}

// missing names a parameter that needs an input and has none.
func (s *signature) missing(taken []bool) string {
	for i, p := range s.parameters {
		if !taken[i] && !p.optional && !p.HasDefault {
			return p.Name
		}
	}
	return ""
}

func (p parameter) takes(name, datatype string) error {
	integer := strings.Contains(datatype, "INT")
	var ok bool
	switch p.element {
	case "int":
		ok = integer
	case "float":
		ok = datatype != Bytes && datatype != "BOOL"
	case "bool", "str":
		ok = datatype == elementDatatypes[p.element]
	default:
		ok = datatype != Bytes && (p.dict || p.element != "")
	}
	if !ok {
		return fmt.Errorf("input %q is %s, which cannot be passed as %s: %s", name, datatype, p.Name, p.Type)
	}
	return nil
}

// schemaOutputs lists what a result's type tells of the outputs. The items of a dictionary or of a list of tensors are
// known only after a call.
func schemaOutputs(result string, batched bool) (outputs []port, complete bool) {
	items := []string{result}
	if inner, ok := unwrap(result, "Tuple"); ok {
		items = splitTypes(inner)
	}
	for i, item := range items {
		if k := parseKind(item); k.element != "" && (k.element != "Tensor" || !k.list) {
			outputs = append(outputs, k.port(outputName(i), batched))
		}
	}
	return outputs, len(outputs) == len(items)
}

// splitTypes splits at the commas outside brackets.
func splitTypes(list string) (items []string) {
	depth, start := 0, 0
	for i, c := range list + "," {
		switch {
		case c == '[':
			depth++
		case c == ']':
			depth--
		case c == ',' && depth == 0:
			items, start = append(items, strings.TrimSpace(list[start:i])), i+1
		}
	}
	return items
}

func outputName(index int) string { return "OUTPUT__" + strconv.Itoa(index) }
