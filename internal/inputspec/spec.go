// Package inputspec turns a command line's --input flags into a model's arguments.
//
// A spec is one of these, optionally after "name=" to pass it by keyword:
//
//	1x3x224x224        float32 noise from the standard normal distribution
//	8:float16          the same in another type; one dimension needs the type
//	:float32           the same with no dimensions
//	1x128:int64        random integers in [0, 100)
//	1x128:int64:30000  random integers in [0, 30000)
//	ids.npy            a NumPy array
//	3, "text", [1.5]   a JSON literal
package inputspec

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/torchmem/torchmem/torchbind"
)

const usage = `give a shape such as 1x3x224x224 or 1x128:int64, a .npy file, or JSON such as 3, true, [1,2] or '"text"'`

var (
	namePrefix = regexp.MustCompile(`^([\pL_][\pL\pN_]*)=`)
	// shapeStart takes in mistyped shapes too, so that they get a shape's errors.
	shapeStart = regexp.MustCompile(`^(-?\d+[xX:]|:)`)
)

// A Spec describes one argument. Its methods may be called from any goroutine.
type Spec struct {
	text  string
	name  string
	value func(seed uint64) (any, error)
}

// Parse checks a spec, and the header of any file that it names. It makes no data.
func Parse(spec string) (Spec, error) {
	s := Spec{text: spec}
	body := strings.TrimSpace(spec)
	if match := namePrefix.FindStringSubmatch(body); match != nil {
		s.name, body = match[1], body[len(match[0]):]
	}
	var err error
	switch {
	case body == "":
		err = errors.New("it is empty; " + usage)
	case strings.HasSuffix(strings.ToLower(body), ".npy"):
		s.value = func(uint64) (any, error) { return readNPY(body) }
		err = checkNPY(body)
	case strings.HasSuffix(strings.ToLower(body), ".npz"):
		err = errors.New("a .npz file holds several arrays; unzip it and give each .npy file as an input")
	case shapeStart.MatchString(body):
		var n noise
		n, err = parseNoise(body)
		s.value = func(seed uint64) (any, error) { return n.tensor(seed) }
	default:
		s.value = func(uint64) (any, error) { return parseLiteral(body) }
		_, err = parseLiteral(body)
	}
	if err != nil {
		return Spec{}, s.explain(err)
	}
	return s, nil
}

// ParseAll parses the arguments of one call. As in Python, named ones come last
// and no name may repeat.
func ParseAll(specs []string) ([]Spec, error) {
	parsed := make([]Spec, len(specs))
	named := map[string]bool{}
	for i, text := range specs {
		s, err := Parse(text)
		switch {
		case err != nil:
			return nil, err
		case named[s.name]:
			return nil, s.explain(fmt.Errorf("%s is given twice; remove one", s.name))
		case s.name != "":
			named[s.name] = true
		case len(named) > 0:
			return nil, s.explain(errors.New("it has no name but follows a named input; name it or move it forward"))
		}
		parsed[i] = s
	}
	return parsed, nil
}

// String returns the text that s was parsed from.
func (s Spec) String() string { return s.text }

// Value makes the argument: a [torchbind.Tensor] or a JSON value, inside a
// [torchbind.Keyword] if it has a name. The same seed gives the same value.
func (s Spec) Value(seed uint64) (any, error) {
	if s.value == nil {
		return nil, errors.New("the input is a zero Spec; make one with Parse")
	}
	value, err := s.value(seed)
	switch {
	case err != nil:
		return nil, s.explain(err)
	case s.name != "":
		return torchbind.Named(s.name, value), nil
	}
	return value, nil
}

// Values makes the arguments of one call. Each gets its own seed, drawn from
// seed, so that two inputs of one shape differ.
func Values(specs []Spec, seed uint64) ([]any, error) {
	seeds := rand.NewPCG(seed, 0)
	values := make([]any, len(specs))
	for i, s := range specs {
		var err error
		if values[i], err = s.Value(seeds.Uint64()); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (s Spec) explain(err error) error {
	const longest = 200
	if len(s.text) > longest {
		return fmt.Errorf("input %.*q...: %w", longest, s.text, err)
	}
	return fmt.Errorf("input %q: %w", s.text, err)
}
