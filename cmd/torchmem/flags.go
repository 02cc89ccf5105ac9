package main

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/torchbind"
)

// size is a flag such as 3GiB or 500MB.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return humanize.IBytes(uint64(*s))
}

func (s *size) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	// The parser drops commas, which would read 1,5GiB as 15.
	if err != nil || bytes == 0 || bytes > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("give a size above zero, such as 3GiB, 1.5GiB or 500MB")
	}
	*s = size(bytes)
	return nil
}

// sizes is a size flag that can be repeated.
type sizes []int64

func (s *sizes) Type() string   { return "size" }
func (s *sizes) String() string { return "" }

func (s *sizes) Set(text string) error {
	var one size
	err := one.Set(text)
	*s = append(*s, int64(one))
	return err
}

// count is a flag that must be at least one.
type count int

// maxCount is past any run that would end.
const maxCount = 10_000_000

func (c *count) Type() string   { return "int" }
func (c *count) String() string { return strconv.Itoa(int(*c)) }

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > maxCount {
		return errors.New("give a whole number from 1 to " + humanize.Comma(maxCount))
	}
	*c = count(n)
	return nil
}

const inputHelp = `Give one --input for each argument. A SPEC is one of these, optionally after name= :

  1x3x224x224        float32 noise of that shape
  8:float16          noise of another dtype; a shape of one dimension needs its dtype
  1x128:int64        integers below 100
  1x128:int64:30000  integers below 30000
  pixels.npy         a NumPy array
  3  "text"  [1,2]   a JSON literal; numbers and arrays become a tensor where the method wants one`

// callFlags describe one call.
type callFlags struct {
	inputs []string
	method string
	seed   uint64
}

func (c *callFlags) add(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&c.inputs, "input", "i", nil, "an argument's `SPEC`; repeatable")
	flags.StringVar(&c.method, "method", "forward", "the method to call")
	flags.Uint64Var(&c.seed, "seed", 0, "the seed for random inputs")
}

// arguments checks the specs at once, and makes the values when the schema is known.
func (c *callFlags) arguments() (func(torchbind.Method) ([]any, error), error) {
	specs, err := inputspec.ParseAll(c.inputs)
	return func(method torchbind.Method) ([]any, error) { return inputspec.Arguments(specs, method, c.seed) }, err
}
