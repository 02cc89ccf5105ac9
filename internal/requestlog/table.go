package requestlog

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unique"
)

const (
	separators = ",;\t"
	// maxTitles is how many rows may stand above a header.
	maxTitles = 10
	// maxName is past the longest name of a file.
	maxName = 1024
)

var knownColumns = []string{"model", "time", "bytes", "run_ms"}

// A table is a log's rows, and what their cells mean.
type table struct {
	reader  *csv.Reader
	header  []string // nil for a list of names
	columns map[string]int
	clock   clock
}

func newTable(text string, separator rune) *table {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.Comment, reader.FieldsPerRecord, reader.ReuseRecord = separator, '#', -1, true
	reader.TrimLeadingSpace = separator != '\t' // it would swallow the tabs of empty cells
	return &table{reader: reader, columns: map[string]int{"model": 0}}
}

// openTable reads up to the first request. The separator is the one that gives a header.
func openTable(text string) (*table, error) {
	for _, separator := range separators {
		t := newTable(text, separator)
		if t.header = t.findHeader(); t.header == nil {
			continue
		}
		clear(t.columns)
		for i, cell := range t.header {
			if name := columnName(cell); slices.Contains(knownColumns, name) {
				if _, twice := t.columns[name]; twice {
					return nil, fmt.Errorf("line %d: two columns are called %s; rename one", t.line(), name)
				}
				t.columns[name] = i
			}
		}
		return t, nil
	}
	return newTable(text, ','), nil
}

func (t *table) findHeader() []string {
	for above := range maxTitles + 1 {
		cells, err := t.next()
		if err != nil {
			break
		}
		// Further down, "model" alone on a line is the name of one.
		if (above == 0 || len(cells) > 1) && slices.ContainsFunc(cells, func(c string) bool { return columnName(c) == "model" }) {
			return slices.Clone(cells)
		}
		if len(cells) > 2 {
			break // too wide for a title
		}
	}
	return nil
}

func columnName(cell string) string {
	return strings.ToLower(strings.Join(strings.Fields(strings.ReplaceAll(cell, "-", " ")), "_"))
}

// next gives the next row that holds something, with its cells trimmed and no empty ones at its end.
func (t *table) next() ([]string, error) {
	for {
		cells, err := t.reader.Read()
		if err != nil {
			return nil, err
		}
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		for len(cells) > 0 && strings.Trim(cells[len(cells)-1], separators) == "" {
			cells = cells[:len(cells)-1]
		}
		repeatsHeader := len(cells) > 1 && slices.Equal(cells, t.header) // as where logs were joined
		if len(cells) > 0 && !strings.HasPrefix(cells[0], "#") && !repeatsHeader {
			return cells, nil
		}
	}
}

// line is where the last row started.
func (t *table) line() int {
	line, _ := t.reader.FieldPos(0)
	return line
}

func (t *table) request(cells []string) (r Request, err error) {
	if r.Model, err = t.model(cells); err != nil {
		return r, err
	}
	if _, timed := t.columns["time"]; timed {
		if r.At, err = t.clock.read(t.number(cells, "time")); err != nil {
			return r, err
		}
	}
	if r.Bytes, err = parseBytes(t.number(cells, "bytes")); err != nil {
		return r, err
	}
	r.Run, err = parseMillis(t.number(cells, "run_ms"))
	return r, err
}

func (t *table) model(cells []string) (string, error) {
	name := t.cell(cells, "model")
	if t.header == nil {
		if at := strings.IndexByte(name, '#'); at > 0 && unicode.IsSpace(rune(name[at-1])) {
			name, cells = strings.TrimSpace(name[:at]), nil // a comment follows the name
		}
		if name = strings.TrimRight(name, separators); len(cells) > 1 || strings.ContainsAny(name, separators) {
			return "", errors.New("it has several columns, but no header names one of them `model`")
		}
	}
	switch {
	case t.header != nil && len(cells) > len(t.header):
		return "", fmt.Errorf("it has %d cells, and the header has %d; quote any cell that holds a %q",
			len(cells), len(t.header), t.reader.Comma)
	case name == "":
		return "", errors.New("it names no model")
	case len(name) > maxName:
		return "", fmt.Errorf("the model's name is longer than %d bytes", maxName)
	case strings.ContainsFunc(name, func(r rune) bool { return r == unicode.ReplacementChar || r == '\ufeff' || unicode.IsControl(r) }):
		return "", fmt.Errorf("the name %.40q is not plain text; save the log as UTF-8 text or CSV", name)
	case len(t.header) == 1 && name == t.header[0]:
		return "", fmt.Errorf("%q is both the header and a request; if it is a model, start with the header `model,bytes`", name)
	}
	return unique.Make(name).Value(), nil // a copy, so that the row's text can be freed
}

func (t *table) cell(cells []string, column string) string {
	if at, ok := t.columns[column]; ok && at < len(cells) {
		return cells[at]
	}
	return ""
}

// number gives a cell with a point for its decimal mark. Spreadsheets separate by semicolons where that mark is a comma.
func (t *table) number(cells []string, column string) string {
	text := t.cell(cells, column)
	if t.reader.Comma == ';' && strings.Count(text, ",") == 1 && !strings.Contains(text, ".") {
		return strings.Replace(text, ",", ".", 1)
	}
	return text
}
