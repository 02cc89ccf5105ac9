package inputspec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/torchmem/torchmem/torchbind"
)

// The header is parsed here because npyio v0.14 panics on a truncated one, and
// does not read version 3.

const (
	npyMagic = "\x93NUMPY"
	// npyAlignment is what NumPy pads the header to.
	npyAlignment = 64
	// maxNPYHeader is a hundred times NumPy's own limit.
	maxNPYHeader = 1 << 20

	cureSave = "save the array again with numpy.save"
)

// npyTypes maps NumPy's type codes, without the byte order, to PyTorch's types.
var npyTypes = map[string]torchbind.DType{
	"b1": torchbind.Bool,
	"i1": torchbind.Int8, "i2": torchbind.Int16, "i4": torchbind.Int32, "i8": torchbind.Int64,
	"u1": torchbind.Uint8, "u2": torchbind.Uint16, "u4": torchbind.Uint32, "u8": torchbind.Uint64,
	"f2": torchbind.Float16, "f4": torchbind.Float32, "f8": torchbind.Float64,
	"c8": torchbind.Complex64, "c16": torchbind.Complex128,
}

// The header is a Python dict literal with these three keys.
var (
	npyDescr   = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	npyFortran = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

type npyHeader struct {
	dtype     torchbind.DType
	shape     []int
	fortran   bool
	bigEndian bool
	size      int // of the data, in bytes
}

// readNPYHeader leaves r at the start of the data.
func readNPYHeader(r io.Reader) (npyHeader, error) {
	var start [len(npyMagic) + 2]byte // the magic, then the major and minor version
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return npyHeader{}, explainShortRead(err)
	}
	if string(start[:len(npyMagic)]) != npyMagic {
		return npyHeader{}, errors.New("the file is not in NumPy's .npy format; " + cureSave)
	}
	var lengthBytes [4]byte
	field := lengthBytes[:]
	switch version := start[len(npyMagic)]; version {
	case 1:
		field = field[:2]
	case 2, 3:
	default:
		return npyHeader{}, fmt.Errorf("the file is in .npy version %d, and only 1 to 3 are known; %s", version, cureSave)
	}
	if _, err := io.ReadFull(r, field); err != nil {
		return npyHeader{}, explainShortRead(err)
	}
	length := binary.LittleEndian.Uint32(lengthBytes[:])
	if length > maxNPYHeader {
		return npyHeader{}, fmt.Errorf("the file's header is damaged: it claims %d bytes; %s", length, cureSave)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return npyHeader{}, explainShortRead(err)
	}
	return parseNPYHeader(string(text))
}

func parseNPYHeader(text string) (h npyHeader, err error) {
	descr := npyDescr.FindStringSubmatch(text)
	fortran := npyFortran.FindStringSubmatch(text)
	shape := npyShape.FindStringSubmatch(text)
	if descr == nil || fortran == nil || shape == nil {
		return h, errors.New("the file's header is damaged: it lacks descr, fortran_order or shape; " + cureSave)
	}
	if h.dtype, err = npyDType(descr[2]); err != nil {
		return h, err
	}
	h.bigEndian, h.fortran = descr[1] == ">", fortran[1] == "True"
	for dim := range strings.FieldsSeq(strings.ReplaceAll(shape[1], ",", " ")) {
		n, err := strconv.Atoi(strings.TrimSuffix(dim, "L")) // Python 2 wrote 3L
		if err != nil {
			return h, fmt.Errorf("the file's header is damaged: %q is not a dimension; %s", dim, cureSave)
		}
		h.shape = append(h.shape, n)
	}
	h.size, err = checkedSize(h.dtype, h.shape)
	return h, err
}

func npyDType(code string) (torchbind.DType, error) {
	dtype, ok := npyTypes[code]
	switch {
	case ok:
		return dtype, nil
	case code == "":
		return 0, errors.New("the file holds a structured array; save each field as an array of its own")
	case code[0] == 'O':
		return 0, errors.New("the file holds an object array, which is a Python pickle; save a rectangular array of numbers")
	case code[0] == 'U' || code[0] == 'S':
		return 0, errors.New("the file holds strings, which a tensor cannot; pass them as JSON")
	}
	return 0, fmt.Errorf("PyTorch has no type for NumPy's %q; convert the array with astype, to float32 for example", code)
}

func explainShortRead(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the file is truncated; " + cureSave)
	}
	return err
}

// formatNPYHeader returns the header that numpy.save writes, in version 1.
func formatNPYHeader(code string, shape []int) []byte {
	order := "<"
	if npyTypes[code].Size() == 1 {
		order = "|"
	}
	dims := strings.ReplaceAll(strings.Trim(fmt.Sprint(shape), "[]"), " ", ", ")
	if len(shape) == 1 {
		dims += ","
	}
	text := fmt.Sprintf("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, code, dims)
	start := []byte(npyMagic + "\x01\x00")
	used := len(start) + 2 + len(text) + len("\n")
	text += strings.Repeat(" ", npyAlignment-used%npyAlignment) + "\n"
	return append(binary.LittleEndian.AppendUint16(start, uint16(len(text))), text...)
}
