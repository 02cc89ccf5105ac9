package rest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/torchmem/torchmem/manager/oip"
)

// headerLength says where the JSON ends and binary tensors begin.
const headerLength = "Inference-Header-Content-Length"

// An envelope is a request's JSON, once [split] has taken the data out.
type envelope struct {
	ID         string     `json:"id"`
	Parameters parameters `json:"parameters"`
	Inputs     []struct {
		Name       string     `json:"name"`
		Datatype   string     `json:"datatype"`
		Shape      []int64    `json:"shape"`
		Parameters parameters `json:"parameters"`
		Data       *uint      `json:"data"` // an index of split's arrays
	} `json:"inputs"`
	Outputs []struct {
		Name       string     `json:"name"`
		Parameters parameters `json:"parameters"`
	} `json:"outputs"`
}

type parameters map[string]json.RawMessage

func (p parameters) check() error {
	for name := range p {
		if err := oip.CheckParameter(name); err != nil {
			return err
		}
	}
	return nil
}

func (p parameters) flag(name string, otherwise bool) bool {
	if value, ok := p[name]; ok {
		return string(value) == "true"
	}
	return otherwise
}

func (h handler) infer(x *exchange) error {
	body, err := x.body()
	if err != nil {
		return err
	}
	size := len(body)
	if text := x.Header.Get(headerLength); text != "" {
		if size, err = strconv.Atoi(text); err != nil || size < 0 || size > len(body) {
			return invalid("%s is %.32q, and the body has %d bytes", headerLength, text, len(body))
		} else if size == 0 {
			return fmt.Errorf("%w: a raw binary request; put the inputs' JSON before their data", oip.ErrUnsupported)
		}
	}
	e, request, err := decode(body[:size], body[size:], x.lease)
	if err != nil {
		return err
	}
	request.Model, request.Version = x.target()
	response, err := h.service.Infer(x.Context(), request)
	if err != nil {
		return err
	}
	parts, err := encode(e, request.Model, response)
	if err == nil {
		err = x.lease.Keep(response, sizeOf(parts))
	}
	if err != nil {
		return err
	}
	contentType := jsonType
	if len(parts) > 1 {
		contentType = "application/octet-stream"
		x.w.Header().Set(headerLength, strconv.Itoa(len(parts[0])))
	}
	x.send(http.StatusOK, contentType, parts...)
	return nil
}

// decode gives a request whose binary tensors share the memory of binary.
func decode(text, binary []byte, lease *oip.Lease) (e envelope, request oip.Request, err error) {
	rest, arrays, err := split(text)
	if err == nil {
		err = unmarshal(rest, &e, lease)
	}
	if err != nil {
		return e, request, err
	}
	for _, in := range e.Inputs {
		if err := in.Parameters.check(); err != nil {
			return e, request, err
		}
		t := oip.Tensor{Name: in.Name, Datatype: in.Datatype, Shape: in.Shape}
		switch sizeText, isBinary := in.Parameters["binary_data_size"]; {
		case in.Shape == nil:
			err = invalid("input %q has no shape", t.Name)
		case isBinary == (in.Data != nil), in.Data != nil && *in.Data >= uint(len(arrays)):
			err = invalid(`input %q needs either "data" or the parameter binary_data_size`, t.Name)
		case isBinary:
			size, sizeErr := strconv.Atoi(string(sizeText))
			if sizeErr != nil || size < 0 || size > len(binary) {
				return e, request, invalid("input %q has a binary_data_size of %.32s, and %d bytes are left after the JSON; check %s",
					t.Name, sizeText, len(binary), headerLength)
			}
			t.Data, binary = binary[:size], binary[size:]
		default:
			t.Data, err = parseData(t, arrays[*in.Data], lease)
		}
		if err != nil {
			return e, request, err
		}
		request.Inputs = append(request.Inputs, t)
	}
	if len(binary) > 0 {
		return e, request, invalid("%d bytes after the JSON belong to no input", len(binary))
	}
	request.Classes = map[string]int{}
	for _, out := range e.Outputs {
		if err := out.Parameters.check(); err != nil {
			return e, request, err
		}
		request.Outputs = append(request.Outputs, out.Name)
		if count, ok := out.Parameters[oip.Classification]; ok {
			request.Classes[out.Name], _ = strconv.Atoi(string(count)) // the service refuses the 0 of a failure
		}
	}
	return e, request, nil
}

// encode gives the JSON of a response, followed by the data of its binary outputs.
func encode(e envelope, model string, response oip.Response) ([][]byte, error) {
	parts := [][]byte{nil}
	text := appendString([]byte(`{"model_name":`), model)
	text = appendString(append(text, `,"model_version":`...), response.Version)
	if e.ID != "" {
		text = appendString(append(text, `,"id":`...), e.ID)
	}
	text = append(text, `,"outputs":[`...)
	for i, t := range response.Outputs {
		text = appendString(append(comma(text, i), `{"name":`...), t.Name)
		text = append(append(append(text, `,"datatype":"`...), t.Datatype...), `","shape":[`...)
		for j, size := range t.Shape {
			text = strconv.AppendInt(comma(text, j), size, 10)
		}
		binary := e.Parameters.flag("binary_data_output", false)
		if len(e.Outputs) > 0 {
			binary = e.Outputs[i].Parameters.flag("binary_data", binary)
		}
		var err error
		if binary {
			text = append(strconv.AppendInt(append(text, `],"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10), '}')
			parts = append(parts, t.Data)
		} else if text, err = appendData(append(text, `],"data":`...), t); err != nil {
			return nil, err
		}
		text = append(text, '}')
	}
	parts[0] = append(text, "]}"...)
	return parts, nil
}

func appendData(text []byte, t oip.Tensor) ([]byte, error) {
	if t.Datatype != oip.Bytes {
		object, err := t.Torch().MarshalJSON()
		if err != nil {
			return nil, err
		}
		_, data, _ := bytes.Cut(object, []byte(`"data":`))
		const tail = 64 // room for what follows, which would otherwise copy it all again
		return append(slices.Grow(text, len(data)+tail), bytes.TrimSuffix(data, []byte("}"))...), nil
	}
	text = append(text, '[')
	i := 0
	for element := range t.Strings() {
		if !utf8.Valid(element) {
			return nil, invalid("output %q is not UTF-8, so JSON cannot hold it; ask for it with binary_data", t.Name)
		}
		text, i = appendString(comma(text, i), string(element)), i+1
	}
	return append(text, ']'), nil
}

func appendString(text []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always marshals
	return append(text, quoted...)
}

func comma(text []byte, index int) []byte {
	if index == 0 {
		return text
	}
	return append(text, ',')
}
