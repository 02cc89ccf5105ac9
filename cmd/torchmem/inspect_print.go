package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/torchmem/torchmem/torchbind"
)

// maxListed keeps a list of names to a glance. JSON has them all.
const maxListed = 8

func (a *app) printInspection(in *inspection) error {
	if a.json {
		text, err := json.MarshalIndent(in, "", "  ")
		if err == nil {
			a.printf("%s\n", printableJSON(string(text)))
		}
		return err
	}
	a.printf("%s\n\nMethods\n", printable(in.Model))
	for _, method := range in.Methods {
		a.printf("  %s\n", printable(method.String()))
	}

	a.printf("\nWeights: %s MiB (%s bytes)\n", mib(in.WeightsBytes), humanize.Comma(in.WeightsBytes))
	var rows []table.Row
	for _, g := range in.Groups {
		module := cmp.Or(printable(g.Module), "(model)")
		rows = append(rows, table.Row{module, g.Kind, g.DType, g.Tensors, mib(g.Bytes), humanize.Comma(g.Bytes)})
	}
	if len(rows) > 0 {
		a.table(3, table.Row{"module", "kind", "dtype", "tensors", "MiB", "bytes"}, rows)
	}

	if len(in.Shared) == 0 {
		a.printf("\nShared storage: none\n")
	} else {
		a.printf("\nShared storage, each counted under its first name\n")
	}
	for _, names := range in.Shared[:min(len(in.Shared), maxListed)] {
		a.printf("  %s\n", listNames(names))
	}
	if more := len(in.Shared) - maxListed; more > 0 {
		a.printf("  and %d more; see --json\n", more)
	}

	a.printf("\nState: %s\n", cmp.Or(printable(in.State), "none"))
	if len(in.Writable) > 0 {
		a.printf("  writable: %s\n", listNames(in.Writable))
	}

	a.printf("\nFast paths on a GPU\n")
	rows = nil
	for _, p := range in.FastPaths {
		rows = append(rows, table.Row{p.Name, printable(p.Method), p.Applies, printable(p.Why)})
	}
	a.table(4, table.Row{"path", "method", "applies", "why"}, rows)
	return nil
}

func listNames(names []string) string {
	text := printable(strings.Join(names[:min(len(names), maxListed)], ", "))
	if more := len(names) - maxListed; more > 0 {
		text += fmt.Sprintf(" and %d more; see --json", more)
	}
	return text
}

// printable spells out whatever a terminal would obey or hide, for text that comes from a model file.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text { // a byte that is not UTF-8 becomes U+FFFD
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// printableJSON escapes what encoding/json leaves as it is, such as the one-character form of ESC [.
func printableJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// printableError is printable for an error, which may quote the file's names and code. It keeps the line breaks.
func printableError(err error) error {
	text := err.Error()
	if raised, ok := errors.AsType[*torchbind.Error](err); ok && raised.Trace != "" {
		text += "\n" + raised.Trace
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return errors.New(strings.Join(lines, "\n"))
}
