package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/torchmem/torchmem/manager/report"
)

var (
	// ErrNotReport means that a file does not hold the JSON of a [report.Report].
	ErrNotReport = errors.New("not a report from `torchmem report --json`")
	// ErrNewer means that a report's version is above [report.Version].
	ErrNewer = errors.New("the report is from a newer torchmem")
)

// ReadFile is [Read] for a named file.
func ReadFile(path string) (*report.Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Read parses a report's JSON. It takes UTF-8, and the byte order marks and UTF-16 that Windows tools write.
func Read(source io.Reader) (*report.Report, error) {
	decoder := json.NewDecoder(transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	var raw json.RawMessage
	var syntax *json.SyntaxError
	switch err := decoder.Decode(&raw); {
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%w: it is empty", ErrNotReport)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%w: it is cut short", ErrNotReport)
	case errors.As(err, &syntax):
		return nil, fmt.Errorf("%w: it is not JSON at byte %d", ErrNotReport, syntax.Offset)
	case err != nil:
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: more text follows the first JSON value", ErrNotReport)
	}

	// A mistyped key does not stop decoding, so a newer report is known by its version whatever else changed.
	var r report.Report
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(raw, &r); {
	case r.Version > report.Version:
		return nil, fmt.Errorf("%w: it has version %d, and this one reads up to %d", ErrNewer, r.Version, report.Version)
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return nil, fmt.Errorf("%w: %q holds an unexpected %s", ErrNotReport, mistyped.Field, mistyped.Value)
	case err != nil || r.Version < 1:
		return nil, fmt.Errorf(`%w: it has no "version"`, ErrNotReport)
	case len(r.Stages) == 0 || r.Stages[0].Name == "" || r.Model == "":
		return nil, fmt.Errorf(`%w: it lacks "model" or "stages"`, ErrNotReport)
	}
	return &r, nil
}
