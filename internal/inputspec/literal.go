package inputspec

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/torchmem/torchmem/torchbind"
)

// parseLiteral decodes JSON as TorchScript sees it: integers stay apart from
// floats, and objects keep their order.
func parseLiteral(text string) (any, error) {
	// This pass bounds the nesting, and reports syntax better than Token does.
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("it is not a shape, a .npy file or JSON (%w); %s", err, usage)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decodeValue(decoder)
}

func decodeValue(decoder *json.Decoder) (any, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token {
	case json.Delim('['):
		return decodeItems(decoder)
	case json.Delim('{'):
		return decodeDict(decoder)
	}
	if number, ok := token.(json.Number); ok {
		return decodeNumber(number)
	}
	return token, nil
}

// decodeItems returns the values up to the closing bracket or brace.
func decodeItems(decoder *json.Decoder) ([]any, error) {
	items := []any{}
	for decoder.More() {
		item, err := decodeValue(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := decoder.Token()
	return items, err
}

func decodeDict(decoder *json.Decoder) (torchbind.Dict, error) {
	items, err := decodeItems(decoder) // keys and values in turn
	if err != nil {
		return nil, err
	}
	dict := torchbind.Dict{}
	seen := map[any]bool{}
	for i := 0; i < len(items); i += 2 {
		if seen[items[i]] {
			return nil, fmt.Errorf("the key %q is given twice; remove one", items[i])
		}
		seen[items[i]] = true
		dict = append(dict, torchbind.Entry{Key: items[i], Value: items[i+1]})
	}
	return dict, nil
}

func decodeNumber(number json.Number) (any, error) {
	if strings.ContainsAny(number.String(), ".eE") {
		v, err := number.Float64()
		if err != nil {
			return nil, fmt.Errorf("%s is too large for a float64; use a smaller number", number)
		}
		return v, nil
	}
	v, err := number.Int64()
	if err != nil {
		return nil, fmt.Errorf("%s is too large for an int64; write %[1]s.0 to pass a float", number)
	}
	return v, nil
}
