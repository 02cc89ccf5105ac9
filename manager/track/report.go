package track

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// Version is that of a [Report]'s JSON. It changes when a field goes or changes its meaning.
const Version = 1

// A Report is all that a tracker has recorded. Print it, or give it to encoding/json.
type Report struct {
	Version      int       `json:"version"`
	Device       string    `json:"device"`
	Marks        []Mark    `json:"marks"`
	DroppedMarks int       `json:"dropped_marks"` // those before the latest [MaxMarks]
	Stages       []Summary `json:"stages"`
}

// String gives each mark, and then a table of the stages.
func (r Report) String() string {
	var out strings.Builder
	if r.DroppedMarks > 0 {
		fmt.Fprintf(&out, "(%d earlier marks were dropped)\n", r.DroppedMarks)
	}
	for _, mark := range r.Marks {
		fmt.Fprintln(&out, mark)
	}
	if len(r.Stages) == 0 {
		return out.String()
	}
	if out.Len() > 0 {
		out.WriteString("\n")
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "stage\truns\ttime\tpeak in use\trise\tchange\tpeak held")
	writeStages(table, r.Stages, "")
	_ = table.Flush() // a Builder takes every write
	return out.String()
}

func writeStages(table *tabwriter.Writer, stages []Summary, indent string) {
	for _, s := range stages {
		fmt.Fprintf(table, "%s%s\t%d\t%v\t%s\t%s\t%s\t%s\n", indent, printable(s.Name), s.Runs,
			s.Duration.Round(time.Microsecond), size(s.Peak.InUse), size(s.Rise), size(s.Change), size(s.Peak.Held))
		writeStages(table, s.Stages, indent+"  ")
	}
}

// String gives a line of totals, and one for each group gained or lost.
func (m Mark) String() string {
	var out strings.Builder
	place := strings.TrimSpace(fmt.Sprintf("%s:%d %s", filepath.Base(m.File), m.Line, printable(m.Label)))
	fmt.Fprintf(&out, "%s: tensors %s, in use %s (peak %s), held %s",
		place, size(m.TensorBytes), size(m.Now.InUse), size(m.Peak.InUse), size(m.Now.Held))
	for _, group := range m.Gained {
		fmt.Fprintf(&out, "\n  + %v", group)
	}
	for _, group := range m.Lost {
		fmt.Fprintf(&out, "\n  - %v", group)
	}
	return out.String()
}

// String gives the group's size, its count and shape, and its first few names.
func (g Group) String() string {
	const shown = 3
	shape := strings.ReplaceAll(fmt.Sprint(g.Shape), " ", "x")
	names := printable(strings.Join(g.Names[:min(shown, len(g.Names))], ", "))
	if len(g.Names) > shown {
		names += fmt.Sprintf(" and %d more", len(g.Names)-shown)
	}
	return strings.TrimRight(fmt.Sprintf("%10s  %d x %s%s  %s", size(g.Bytes), g.Count, g.DType, shape, names), " ")
}

// size keeps to MiB for all but small figures, so that lines can be compared.
func size(bytes int64) string {
	switch magnitude := max(bytes, -bytes); {
	case magnitude < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case magnitude < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// printable quotes text that could move a terminal's cursor.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
