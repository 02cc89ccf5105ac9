package torchbind

import (
	"fmt"
	"strings"
)

// A Method describes one of a model's methods.
type Method struct {
	Name       string      `json:"name"`
	Parameters []Parameter `json:"parameters"`
	Result     string      `json:"result"`
	// NoReplay says why calls cannot be replayed as CUDA graphs. It is empty if nothing in the code forbids it.
	NoReplay string `json:"no_replay,omitempty"`
}

// A Parameter is one input of a [Method].
type Parameter struct {
	Name        string `json:"name"`
	Type        string `json:"type"` // as Python annotates it: "Tensor", "Optional[int]"
	HasDefault  bool   `json:"has_default,omitempty"`
	KeywordOnly bool   `json:"keyword_only,omitempty"`
}

// String gives the schema in Python's notation.
func (m Method) String() string {
	parameters := make([]string, len(m.Parameters))
	for i, p := range m.Parameters {
		parameters[i] = p.Name + ": " + p.Type
		if p.HasDefault {
			parameters[i] += " = ..."
		}
	}
	return fmt.Sprintf("%s(%s) -> %s", m.Name, strings.Join(parameters, ", "), m.Result)
}

// Info describes a loaded model. Do not change its slices.
type Info struct {
	Methods []Method `json:"methods"`
	// WeightsBytes counts each storage once, be it a parameter, a buffer, an attribute or a constant.
	WeightsBytes int64 `json:"weights_bytes"`
	// TableBytes is the part of a [PagedModel]'s weights that is in embedding tables of 16 MiB or more, which calls only
	// pick rows from. A model with state has none.
	TableBytes int64 `json:"table_bytes,omitempty"`
	// State says what calls may write that later calls can see. It is empty for a model with no state.
	State string `json:"state,omitempty"`
	// Operations is the size of the code.
	Operations int64 `json:"operations"`
}

// Method finds a method by name.
func (i Info) Method(name string) (Method, error) {
	index, err := i.methodIndex(name)
	if err != nil {
		return Method{}, err
	}
	return i.Methods[index], nil
}

func (i Info) methodIndex(name string) (int, error) {
	for index, method := range i.Methods {
		if method.Name == name {
			return index, nil
		}
	}
	return 0, fmt.Errorf("%w: there is no method %q; the model has %v", ErrArgument, name, i.Methods)
}

// parseInfo reads what tm_model_describe gives.
func parseInfo(description Tuple) Info {
	info := Info{State: description[0].(string), Operations: description[1].(int64)}
	for _, item := range description[2].([]any) {
		m := item.(Tuple)
		method := Method{Name: m[0].(string), Result: m[1].(string), NoReplay: m[2].(string), Parameters: []Parameter{}}
		for _, item := range m[3].([]any) {
			p := item.(Tuple)
			method.Parameters = append(method.Parameters, Parameter{p[0].(string), p[1].(string), p[2].(bool), p[3].(bool)})
		}
		info.Methods = append(info.Methods, method)
	}
	return info
}
