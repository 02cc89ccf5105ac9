package oip

import (
	"archive/zip"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxTraceBytes is enough for hundreds of inputs, since the record has none of their elements.
const maxTraceBytes = 64 << 10

// storageClass finds the opcodes of a pickle that name a class such as torch.FloatStorage. Each is named once.
var storageClass = regexp.MustCompile(`ctorch\n(\w+)Storage\n`)

var storageDatatypes = map[string]string{
	"Bool": "BOOL", "Byte": "UINT8", "Char": "INT8", "Short": "INT16", "Int": "INT32", "Long": "INT64",
	"Half": "FP16", "BFloat16": "BF16", "Float": "FP32", "Double": "FP64",
}

// tracedDatatype gives the datatype of the inputs that torch.jit.trace was given, if they all have the same. Otherwise
// the file does not tell which has which, because keyword examples are saved in the caller's order, without names.
func tracedDatatype(directory *zip.Reader) string {
	at := slices.IndexFunc(directory.File, func(record *zip.File) bool {
		_, name, _ := strings.Cut(record.Name, "/")
		return name == "traced_inputs.pkl" && record.UncompressedSize64 <= maxTraceBytes
	})
	if at < 0 {
		return ""
	}
	record, err := directory.File[at].Open()
	if err != nil {
		return ""
	}
	defer record.Close()
	pickle, err := io.ReadAll(record)
	if classes := storageClass.FindAllSubmatch(pickle, 2); err == nil && len(classes) == 1 {
		return storageDatatypes[string(classes[0][1])]
	}
	return ""
}
