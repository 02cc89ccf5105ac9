package status

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/torchmem/torchmem/internal/breakdown"
	"github.com/torchmem/torchmem/manager"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	style string

	// contentPolicy allows the one style sheet and nothing else. That rules out style attributes, so bars are SVG.
	styleHash     = sha256.Sum256([]byte(style))
	contentPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) +
		"'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"name":   breakdown.Name,
		"size":   func(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) },
		"count":  humanize.Comma,
		"share":  share,
		"reason": func(cause manager.Cause) string { return reasons[cause] },
	}).Parse(pageText))
)

var reasons = map[manager.Cause]string{
	manager.CausePressure:     "a call needed the room",
	manager.CauseHostPressure: "another model needed the pinned memory",
	manager.CauseIdle:         "its idle timeout passed",
	manager.CauseRequested:    "it was asked to leave",
	manager.CauseBudget:       "the budget was lowered",
	manager.CauseTables:       "its embedding tables changed places",
	manager.CauseWarmUp:       "its state was reset after the examples",
	manager.CauseReplaced:     "a new version took over",
	manager.CauseUnregistered: "it was removed",
	manager.CauseClosed:       "the manager closed",
}

// A view is a snapshot, laid out.
type view struct {
	snapshot
	Refresh  bool
	Budgets  []budget
	Resident int   // models
	Largest  int64 // the longest bar of the table of models
}

// A budget is drawn as a bar, with a segment for each purpose.
type budget struct {
	Title       string
	Used, Limit int64
	Segments    []segment
}

type segment struct {
	Purpose      string
	Start, Bytes int64
}

func newView(s snapshot, refresh bool) view {
	v := view{snapshot: s, Refresh: refresh}
	parts := breakdown.Parts(s.Stats)
	v.Budgets = []budget{newBudget("Device memory", manager.TierDevice, s.Budget, parts)}
	if host := newBudget("Pinned host memory", manager.TierHost, s.HostBudget, parts); host.Segments != nil {
		v.Budgets = append(v.Budgets, host)
	}
	v.Models = slices.SortedStableFunc(slices.Values(s.Models), func(a, b manager.ModelStats) int {
		return cmp.Or(cmp.Compare(b.DeviceBytes, a.DeviceBytes), cmp.Compare(b.HostBytes, a.HostBytes))
	})
	for _, m := range v.Models {
		v.Largest = max(v.Largest, m.WeightsBytes, m.DeviceBytes)
		if m.Tier == manager.TierDevice {
			v.Resident++
		}
	}
	return v
}

func newBudget(title string, tier manager.Tier, limit int64, parts []breakdown.Part) budget {
	b := budget{Title: title, Limit: limit}
	for _, part := range parts { // those of one tier and purpose follow each other
		if part.Tier != tier {
			continue
		}
		if len(b.Segments) == 0 || b.Segments[len(b.Segments)-1].Purpose != part.Purpose {
			b.Segments = append(b.Segments, segment{Purpose: part.Purpose, Start: b.Used})
		}
		b.Segments[len(b.Segments)-1].Bytes += part.Bytes
		b.Used += part.Bytes
	}
	return b
}

// Whole is the length of the bar. A budget that has just been lowered is less than what is used.
func (b budget) Whole() int64 { return max(b.Limit, b.Used) }

// Ago says how long before the snapshot something was.
func (v view) Ago(then time.Time) string {
	if then.IsZero() {
		return "never"
	}
	return humanize.RelTime(then, v.Time, "ago", "from now")
}

func share(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(max(part, 0))/float64(max(whole, 1)))
}
