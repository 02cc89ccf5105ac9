// Package requestlog reads a log of requests for models.
//
// A log is either one model's name a line, or a CSV file whose header names these columns, in any order and case:
//
//	model   the model's name; the only one that is required
//	time    when the request came: seconds as a number, or RFC 3339
//	bytes   the size of the model's weights, such as 102760448 or 98MiB
//	run_ms  how long the call runs once the model is resident
//
// Other columns, blank rows, lines that start with # and titles above the header are ignored. Commas, semicolons or tabs
// may separate the columns; with semicolons, a comma in a number is its decimal mark. The text is UTF-8, or UTF-16 with
// a byte order mark. A log may hold up to [MaxRequests] requests in [MaxBytes].
package requestlog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a log.
const (
	MaxRequests = 10_000_000
	MaxBytes    = 1 << 30
)

var errTooLarge = fmt.Errorf("a log may hold at most %d requests in %d GiB; use a part of it", MaxRequests, MaxBytes>>30)

// A Request is one row of a log. What the row does not give is zero.
type Request struct {
	Model string
	At    time.Duration // from the first request
	Bytes int64         // of the model's weights
	Run   time.Duration
}

// Read gives a log's requests, at least one, in order of time and then of the file.
func Read(path string) ([]Request, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > MaxBytes {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	requests, err := parse(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return requests, nil
}

func parse(source io.Reader) ([]Request, error) {
	var text strings.Builder
	limited := &io.LimitedReader{R: source, N: MaxBytes + 1} // a pipe has no size to ask for
	if _, err := io.Copy(&text, transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder()))); err != nil {
		return nil, err
	}
	if limited.N == 0 {
		return nil, errTooLarge
	}
	t, err := openTable(strings.ReplaceAll(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\r", "\n"))
	if err != nil {
		return nil, err
	}
	var requests []Request
	for {
		cells, err := t.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(requests) == MaxRequests {
			return nil, errTooLarge
		}
		request, err := t.request(cells)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", t.line(), err)
		}
		requests = append(requests, request)
	}
	if len(requests) == 0 {
		return nil, errors.New("it holds no requests")
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	first := requests[0].At
	for i := range requests {
		requests[i].At -= first
	}
	return requests, nil
}
