package oip

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// A call is inputs that have been checked, in the shapes that the model sees and in the order of its parameters.
type call struct {
	inputs   []input
	rows     int64 // the size of the batch dimension, or 0 if the model has none
	joinable bool
}

type input struct {
	Tensor
	parameter int
}

// accept checks a request against the signature.
func (s *signature) accept(request Request) (call, error) {
	c := call{inputs: make([]input, len(request.Inputs)), joinable: len(request.Inputs) > 0}
	taken := make([]bool, len(s.parameters))
	given := make(map[string]bool, len(request.Inputs))
	for i, t := range request.Inputs {
		in, err := s.acceptInput(t)
		if err != nil {
			return c, err
		}
		p := s.parameters[in.parameter]
		if given[t.Name] || taken[in.parameter] && !p.dict {
			return c, invalid("input %q gives %s a second time", t.Name, p.Name)
		}
		if s.maxBatch > 0 {
			if len(t.Shape) == 0 || t.Shape[0] < 1 || t.Shape[0] > s.maxBatch || i > 0 && t.Shape[0] != c.rows {
				return c, invalid("input %q has shape %v, but all inputs must start with one batch size, from 1 to %d",
					t.Name, t.Shape, s.maxBatch)
			}
			c.rows = t.Shape[0]
		}
		c.inputs[i], given[t.Name], taken[in.parameter], c.joinable = in, true, true, c.joinable && p.joinable()
	}
	for _, p := range s.inputs {
		if s.declared != nil && !p.optional && !given[p.name] {
			return c, invalid("input %q is missing", p.name)
		}
	}
	if missing := s.missing(taken); missing != "" {
		return c, invalid("there is no input for %s in %v", missing, s.forward)
	}
	slices.SortStableFunc(c.inputs, func(a, b input) int {
		return cmp.Or(a.parameter-b.parameter, s.declared[a.Name].port-s.declared[b.Name].port)
	})
	return c, s.acceptOutputs(request.Outputs)
}

func (s *signature) acceptInput(t Tensor) (input, error) {
	if err := t.check(); err != nil {
		return input{}, err
	}
	if s.declared == nil {
		at, ok := s.parameterFor(t.Name)
		if !ok {
			return input{}, invalid("there is no input %q in %v; use a parameter's name, or INPUT__0 for the first", t.Name, s.forward)
		}
		if err := s.parameters[at].takes(t.Name, t.Datatype); err != nil {
			return input{}, invalid("%v", err)
		}
		return input{t, at}, nil
	}
	bound, ok := s.declared[t.Name]
	if !ok {
		return input{}, invalid("there is no input %q; the model has %q", t.Name, portNames(s.inputs))
	}
	p := s.inputs[bound.port]
	if t.Datatype != p.datatype || !matches(p.shape, t.Shape) {
		return input{}, invalid("input %q is %s %v, but the model takes %s %v", t.Name, t.Datatype, t.Shape, p.datatype, p.shape)
	}
	if p.inner != nil {
		t.Shape = reshape(t.Shape, p.shape, p.inner)
	}
	return input{t, bound.parameter}, nil
}

func portNames(list []port) (names []string) {
	for _, p := range list {
		names = append(names, p.name)
	}
	return names
}

// arguments gives what forward is called with. They go by position until a default is skipped, and then by name.
func (s *signature) arguments(c call) ([]any, error) {
	args := make([]any, 0, len(s.parameters))
	rest, named := c.inputs, false
	for i, p := range s.parameters {
		var value any
		var entries torchbind.Dict
		for ; len(rest) > 0 && rest[0].parameter == i; rest = rest[1:] {
			var err error
			if p.dict {
				entries = append(entries, torchbind.Entry{Key: rest[0].Name, Value: rest[0].Torch()})
				value = entries
			} else if value, err = p.value(rest[0].Tensor); err != nil {
				return nil, err
			}
		}
		switch {
		case value == nil && p.HasDefault:
			named = true
		case named || p.KeywordOnly:
			args, named = append(args, torchbind.Named(p.Name, value)), true
		default:
			args = append(args, value)
		}
	}
	return args, nil
}

// About what one item of a list takes, in Go and in libtorch together.
const (
	scalarItemBytes = 64
	tensorItemBytes = 1 << 10
)

// listBytes estimates the memory of a call's lists. A short request can make a long list of tensors with no elements.
func (s *signature) listBytes(c call) (bytes int) {
	for _, in := range c.inputs {
		switch p := s.parameters[in.parameter]; {
		case !p.list:
		case p.element != "Tensor":
			bytes += scalarItemBytes * int(min(elements(in.Shape), maxItems))
		case len(in.Shape) > 0:
			bytes += tensorItemBytes * int(min(in.Shape[0], maxItems))
		}
	}
	return bytes
}

// value converts an input to the parameter's type. A list of tensors takes the slices along the first dimension.
func (p parameter) value(t Tensor) (any, error) {
	count := elements(t.Shape)
	switch {
	case p.element == "Tensor" && !p.list:
		return t.Torch(), nil
	case p.element == "Tensor" && len(t.Shape) == 0:
		return nil, invalid("input %q needs a dimension, to be split into %s: %s", t.Name, p.Name, p.Type)
	case p.element == "Tensor":
		count = t.Shape[0]
	case !p.list && count != 1:
		return nil, invalid("input %q has %d elements, but %s: %s takes one", t.Name, count, p.Name, p.Type)
	}
	if count > maxItems {
		return nil, fmt.Errorf("%w: input %q would be a list of %d items, and the limit is %d", ErrRequestTooLarge, t.Name, count, maxItems)
	}
	items := make([]any, 0, count)
	switch p.element {
	case "str":
		for element := range t.Strings() {
			items = append(items, string(element))
		}
	case "float":
		for _, number := range t.Torch().Float64s() {
			items = append(items, number)
		}
	default:
		size := len(t.Data) / max(int(count), 1)
		for i := range int(count) {
			items = append(items, p.item(t, t.Data[i*size:][:size]))
		}
	}
	if p.list {
		return items, nil
	}
	return items[0], nil
}

// item converts one part of t to a tensor, a bool or an int.
func (p parameter) item(t Tensor, part []byte) any {
	switch p.element {
	case "Tensor":
		return Tensor{Datatype: t.Datatype, Shape: t.Shape[1:], Data: part}.Torch()
	case "bool":
		return part[0] != 0
	}
	var word [8]byte
	copy(word[:], part)
	bits := binary.LittleEndian.Uint64(word[:])
	if t.Datatype[0] == 'U' {
		return bits
	}
	spare := 64 - 8*len(part)
	return int64(bits<<spare) >> spare
}
