package main

import (
	"encoding/json"
	"fmt"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// print writes value as JSON if that was asked for, and otherwise calls readable.
func (a *app) print(value any, readable func()) error {
	if !a.json {
		readable()
		return nil
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.stdout, format, args...) }

// table prints rows under a header. The first words columns are aligned left, and the rest, as numbers, right.
func (a *app) table(words int, header table.Row, rows []table.Row) {
	style := table.StyleLight
	style.Format.Header = text.FormatDefault
	style.Options = table.Options{SeparateHeader: true}
	writer := table.NewWriter()
	writer.SetStyle(style)
	writer.SuppressTrailingSpaces()
	var columns []table.ColumnConfig
	for number := words + 1; number <= len(header); number++ {
		columns = append(columns, table.ColumnConfig{Number: number, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	writer.SetColumnConfigs(columns)
	writer.AppendHeader(header)
	writer.AppendRows(rows)
	a.printf("%s\n", writer.Render())
}

func mib(bytes int64) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<20)) }

func mibIfKnown(bytes *int64) string {
	if bytes == nil {
		return "unknown"
	}
	return mib(*bytes)
}
