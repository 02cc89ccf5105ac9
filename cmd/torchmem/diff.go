package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/diff"
	"github.com/torchmem/torchmem/manager/report/format"
)

// allowance is a flag such as 10MiB, 5% or 0.
type allowance struct {
	text    string
	bytes   size
	percent float64
}

func (l *allowance) Type() string   { return "limit" }
func (l *allowance) String() string { return l.text }

func (l *allowance) Set(text string) error {
	*l = allowance{text: text}
	var err error
	if number, relative := strings.CutSuffix(text, "%"); relative {
		l.percent, err = strconv.ParseFloat(number, 64)
	} else if bytes, bad := humanize.ParseBytes(text); bad != nil || bytes > 0 { // size refuses zero
		err = l.bytes.Set(text)
	}
	if inRange := l.percent >= 0 && l.percent <= 1e6; err != nil || !inRange {
		return errors.New("give a size such as 10MiB, a percentage such as 5%, or 0")
	}
	return nil
}

func (l *allowance) of(peak int64) int64 { return int64(l.bytes) + int64(l.percent/100*float64(peak)) }

// comparison is the JSON of the diff command.
type comparison struct {
	*diff.Diff
	Limit    *int64   `json:"limit_bytes"` // nil without --fail-over
	Failures []string `json:"failures"`
}

func (a *app) diffCommand() *cobra.Command {
	var limit allowance
	cmd := &cobra.Command{
		Use:   "diff A.json B.json",
		Short: "Compare two saved reports, and fail if memory grew",
		Long: `Compare two files from ` + "`torchmem report --json`" + `, by stage, account row, site and growth. Needs no libtorch.

With --fail-over, the exit status is 1 if B's peak, or any stage's allocated or peak bytes, rose by more than the
limit; if B leaks more than A; or if only B ran out of memory. A percentage is of A's peak.`,
		Example: "  torchmem diff main.json branch.json --fail-over 5%",
		Args:    operands("A.json", "B.json"),
		RunE: func(_ *cobra.Command, args []string) error {
			before, err := format.ReadFile(args[0])
			if err != nil {
				return err
			}
			after, err := format.ReadFile(args[1])
			if err != nil {
				return err
			}
			c := comparison{Diff: diff.Compare(before, after), Failures: []string{}}
			if limit.text != "" {
				c.Limit = new(limit.of(before.PeakBytes))
				c.Failures = c.Over(*c.Limit)
			}
			if err := a.print(c, func() { a.printDiff(args[0], args[1], c) }); err != nil || len(c.Failures) == 0 {
				return err
			}
			return fmt.Errorf("%s is over the limit of %s: %s", args[1], report.Size(*c.Limit), strings.Join(c.Failures, "; "))
		},
	}
	cmd.Flags().Var(&limit, "fail-over", "fail if memory rose by more than this: a size, a percentage of A's peak, or 0")
	return cmd
}

func (a *app) printDiff(first, second string, c comparison) {
	a.printf("A: %s\nB: %s\n", first, second)
	for _, note := range c.Notes {
		a.printf("%s\n", printable(note))
	}
	a.printf("\n")
	totals := []table.Row{changeRow(c.Weights, "weights"), changeRow(c.Peak, "peak")}
	if !c.Growth.Unmeasured {
		totals = append(totals, changeRow(c.Growth.PerCall, "leak per call"))
	}
	a.table(1, table.Row{"", "A", "B", "change"}, totals)

	var stages []table.Row
	for _, s := range c.Stages {
		process := "unknown"
		if s.Process != nil {
			process = signed(s.Process.Delta)
		}
		stages = append(stages, table.Row{printable(s.Name), signed(s.Allocated.Delta), signed(s.Peak.Delta), signed(s.Reserved.Delta), process})
	}
	a.printChanges(1, table.Row{"change by stage", "allocated", "peak", "reserved", "process"}, stages)
	a.printChanges(2, table.Row{"account row", "changed most in", "A", "B", "change"}, accountChanges(c.Stages))
	a.printChanges(3, table.Row{"at the peak", "module", "operator", "A", "B", "change"}, siteChanges(c.PeakSites))
	a.printChanges(3, table.Row{"leak per call", "module", "operator", "A", "B", "change"}, siteChanges(c.Growth.Sites))
	if c.Limit != nil && len(c.Failures) == 0 {
		a.printf("\nWithin the limit of %s.\n", report.Size(*c.Limit))
	}
}

func (a *app) printChanges(words int, header table.Row, rows []table.Row) {
	if len(rows) > 0 {
		a.printf("\n")
		a.table(words, header, rows)
	}
}

// accountChanges gives each row that changed once, at the stage where it changed most.
func accountChanges(stages []diff.Stage) (rows []table.Row) {
	most, where := report.Account{}, map[report.Kind]diff.Stage{}
	for _, s := range stages {
		for kind, c := range s.Account {
			if c.Distance() > most[kind] {
				most[kind], where[kind] = c.Distance(), s
			}
		}
	}
	for _, kind := range format.Kinds(most) {
		rows = append(rows, changeRow(where[kind].Account[kind], string(kind), where[kind].Name))
	}
	return rows
}

func siteChanges(sites []diff.Site) (rows []table.Row) {
	const shown = 10
	for _, s := range sites[:min(len(sites), shown)] {
		place := report.Site{File: s.File, Line: s.Line, Kind: s.Kind}.Place()
		rows = append(rows, changeRow(s.Change, place, s.Module, s.Operator))
	}
	if len(sites) > shown {
		rows = append(rows, table.Row{fmt.Sprintf("and %d more in --json", len(sites)-shown)})
	}
	return rows
}

func changeRow(c diff.Change, names ...string) (row table.Row) {
	for _, name := range names {
		row = append(row, printable(name))
	}
	return append(row, report.Size(c.Before), report.Size(c.After), signed(c.Delta))
}

func signed(bytes int64) string {
	switch {
	case bytes == 0:
		return "·"
	case bytes > 0:
		return "+" + report.Size(bytes)
	}
	return report.Size(bytes)
}
