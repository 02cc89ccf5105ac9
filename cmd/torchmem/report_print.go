package main

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/torchmem/torchmem/manager/report"
)

const (
	reportColumns = 100
	shownSites    = 5
)

func (a *app) printReport(r *report.Report) {
	a.printStages(r)
	a.printAccount(r)
	if o := r.OutOfMemory; o != nil {
		a.printSites("Out of memory in "+o.Stage+". The request", []report.Site{o.Asked})
		a.printSites("Who held the rest", o.Holders)
	} else {
		a.printSites("What the model's code held at the peak, in "+r.PeakStage, r.PeakSites)
	}
	a.printSites("What each call leaks", r.Growth.Sites)
	a.printWhatIfs(r.WhatIfs)
	a.printRelease(r)
	a.printf("\nFindings\n")
	for _, finding := range r.Findings {
		a.paragraph(" * ", finding.Text)
		if finding.Cure != "" {
			a.paragraph("   ", "Cure: "+finding.Cure)
		}
	}
	if r.Growth.Iterations == 0 && r.WhatIfs == nil && r.OutOfMemory == nil {
		a.printf("\nAdd --iterations 100 to look for a leak, or --what-if all to try gradients, training and more.\n")
	}
}

func (a *app) printStages(r *report.Report) {
	path := ""
	if r.Managed {
		path = ", through the manager"
	}
	a.printf("%s on %s (%s), libtorch %s%s\n", printable(r.Model), r.Device, r.Product, r.Libtorch, path)
	if r.OutOfMemory == nil || r.WeightsBytes > 0 { // else the load itself ran out
		a.printf("Weights: %s MiB (%s bytes)\n", mib(r.WeightsBytes), humanize.Comma(r.WeightsBytes))
	}
	a.printf("\n")
	var rows []table.Row
	for _, s := range r.Stages {
		rows = append(rows, table.Row{s.Name, mib(s.Allocated), mib(s.Peak), mib(s.Reserved), mibIfKnown(s.Process)})
	}
	a.table(1, table.Row{"stage (MiB)", "allocated", "peak", "reserved", "process"}, rows)
}

// printAccount has a column for each stage from the context on, in as many tables as the width needs.
func (a *app) printAccount(r *report.Report) {
	const labelWidth, padding = 18, 2
	a.printf("\nWhat the process holds after each stage\n")
	var shown []report.Stage
	width := labelWidth
	for i, s := range r.Stages[1:] {
		if between := strings.HasPrefix(s.Name, "call ") && strings.HasPrefix(r.Stages[i].Name, "call ") &&
			strings.HasPrefix(r.Stages[i+2].Name, "call "); between {
			continue
		}
		column := padding + max(text.LongestLineLen(heading(s.Name)), len(mibIfKnown(s.Process)))
		if width += column; width > reportColumns {
			a.printColumns(r, shown)
			a.printf("\n")
			shown, width = nil, labelWidth+column
		}
		shown = append(shown, s)
	}
	a.printColumns(r, shown)
}

func heading(stage string) string {
	if strings.HasPrefix(stage, "call ") {
		return stage
	}
	return strings.NewReplacer(" ", "\n", "emptyCache", "empty\nCache").Replace(stage)
}

func (a *app) printColumns(r *report.Report, stages []report.Stage) {
	row := func(label string, cell func(report.Stage) string) table.Row {
		cells := table.Row{label}
		for _, s := range stages {
			cells = append(cells, cell(s))
		}
		return cells
	}
	var rows []table.Row
	add := func(label string, always bool, bytes func(report.Stage) int64) {
		if always || slices.ContainsFunc(stages, func(s report.Stage) bool { return bytes(s) != 0 }) {
			rows = append(rows, row(label, func(s report.Stage) string {
				if bytes(s) == 0 {
					return "-"
				}
				return mib(bytes(s))
			}))
		}
	}
	for _, kind := range report.Kinds() {
		add(r.Label(kind), kind == report.Unattributed, func(s report.Stage) int64 { return s.Account[kind] })
	}
	rows = append(rows, row("= process", func(s report.Stage) string { return mibIfKnown(s.Process) }))
	add("pinned on host", false, func(s report.Stage) int64 { return s.Pinned })
	a.table(1, row("MiB", func(s report.Stage) string { return heading(s.Name) }), rows)
}

func (a *app) printSites(title string, sites []report.Site) {
	if len(sites) == 0 {
		return
	}
	var (
		rows []table.Row
		rest int64
	)
	for i, s := range sites {
		if i < shownSites {
			rows = append(rows, table.Row{tail(s.Place(), 32), tail(s.Operator, 20), tail(s.Module, 28), report.Size(s.Bytes)})
		} else {
			rest += s.Bytes
		}
	}
	if rest > 0 {
		rows = append(rows, table.Row{humanize.Comma(int64(len(sites)-shownSites)) + " more", "", "", report.Size(rest)})
	}
	a.printf("\n%s\n", title)
	a.table(3, table.Row{"line", "operator", "module", "size"}, rows)
}

func (a *app) printWhatIfs(whatIfs []report.WhatIf) {
	var rows []table.Row
	for _, w := range whatIfs {
		if w.Skipped == "" {
			rows = append(rows, table.Row{w.Name, mib(w.Peak), mib(w.ExtraPeak), mib(w.ExtraHeld), mib(w.ExtraReserved)})
		}
	}
	if len(whatIfs) > 0 {
		a.printf("\nWhat-ifs, against the usual call\n")
	}
	if len(rows) > 0 {
		a.table(1, table.Row{"MiB", "peak", "extra peak", "extra held", "extra reserved"}, rows)
	}
	for _, w := range whatIfs {
		if w.Skipped != "" {
			a.paragraph(" * ", "No figure for "+w.Name+": "+w.Skipped)
		}
	}
}

func (a *app) printRelease(r *report.Report) {
	var rows []table.Row
	for _, step := range r.Release {
		rows = append(rows, table.Row{step.Step, mib(step.Allocated), mib(step.Reserved), mibIfKnown(step.Process)})
	}
	a.printf("\nWhat each step gives back\n")
	a.table(1, table.Row{"step (MiB)", "allocated", "reserved", "process"}, rows)
	if r.RunsAgain {
		a.printf("After the release, the model loaded and ran again.\n")
	}
}

// paragraph wraps words after a marker of three columns.
func (a *app) paragraph(marker, words string) {
	for line := range strings.Lines(text.WrapSoft(printable(words), reportColumns-len(marker))) {
		a.printf("%s%s\n", marker, strings.TrimSpace(line))
		marker = "   "
	}
}

// tail keeps the end of a name, which says the most.
func tail(name string, width int) string {
	runes := []rune(printable(name))
	if len(runes) > width {
		return "…" + string(runes[len(runes)-width+1:])
	}
	return string(runes)
}
