package requestlog

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// maxSeconds is a Unix time in the year 5138, and in 1973 if it counts milliseconds.
	maxSeconds = 1e11
	// maxSpan keeps the difference of any two times within a Duration.
	maxSpan   = 100 * 365 * 24 * time.Hour
	maxWeight = 1 << 50
)

// dateLayouts are RFC 3339, and the ways in which databases and data frames write it. Each takes fractions of a second.
var dateLayouts = []struct{ layout, form string }{
	{time.RFC3339, "a date with a zone"},
	{"2006-01-02T15:04:05Z0700", "a date with a zone"},
	{"2006-01-02T15:04:05Z07", "a date with a zone"},
	{"2006-01-02T15:04:05 UTC", "a date with a zone"},
	{"2006-01-02T15:04:05", "a date without a zone"},
}

// A clock reads times, all of one form, as offsets from the first that it read.
type clock struct {
	origin time.Time
	form   string
}

func (c *clock) read(text string) (time.Duration, error) {
	at, form, err := parseTime(text)
	if err != nil {
		return 0, err
	}
	if c.form == "" {
		c.origin, c.form = at, form
	}
	offset := at.Sub(c.origin)
	switch {
	case form != c.form:
		return 0, fmt.Errorf("the time %.40q is %s, and the first is %s; write them all one way", text, form, c.form)
	case offset.Abs() > maxSpan:
		return 0, fmt.Errorf("the time %.40q is more than 100 years from the first", text)
	}
	return offset, nil
}

func parseTime(text string) (_ time.Time, form string, _ error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(seconds) && !math.IsInf(seconds, 0) {
		if math.Abs(seconds) > maxSeconds {
			return time.Time{}, "", fmt.Errorf("the time %.40q is too large for seconds; if it counts milliseconds, divide by 1000", text)
		}
		return time.UnixMicro(int64(math.Round(seconds * 1e6))), "a number", nil
	}
	stamp := strings.ToUpper(text)
	if day, rest, cut := strings.Cut(stamp, " "); cut && len(day) == len(time.DateOnly) {
		stamp = day + "T" + rest
	}
	for _, date := range dateLayouts {
		if at, err := time.Parse(date.layout, stamp); err == nil {
			return at, date.form, nil
		}
	}
	return time.Time{}, "", fmt.Errorf("the time %.40q is neither seconds, such as 12.5, nor RFC 3339, such as 2025-01-31T09:30:00Z", text)
}

// missing reports whether a cell is empty, as spreadsheets, databases and data frames write that.
func missing(text string) bool {
	return slices.Contains([]string{"", "na", "n/a", "#n/a", "nan", "null", `\n`}, strings.ToLower(text))
}

// Bytes are whole, so whatever stands before a count's threes of digits separates thousands.
var (
	grouped  = regexp.MustCompile(`^[1-9]\d{0,2}([,.'\p{Zs}]\d{3})+$`)
	notDigit = regexp.MustCompile(`\D`)
)

func parseBytes(text string) (int64, error) {
	if missing(text) {
		return 0, nil
	}
	if grouped.MatchString(text) {
		text = notDigit.ReplaceAllString(text, "")
	}
	bytes, err := strconv.ParseFloat(text, 64)
	if err != nil && !strings.Contains(text, ",") { // this parser drops commas, which would read 1,5GiB as 15
		var whole uint64
		whole, err = humanize.ParseBytes(text)
		bytes = float64(whole)
	}
	if err != nil || bytes < 0 || bytes > maxWeight || bytes != math.Trunc(bytes) {
		return 0, fmt.Errorf("the bytes %.40q are not a size; write it as 102760448, 98MiB or 1.5GB", text)
	}
	return int64(bytes), nil
}

func parseMillis(text string) (time.Duration, error) {
	if missing(text) {
		return 0, nil
	}
	millis, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(millis) || millis < 0 || millis > float64(maxSpan.Milliseconds()) {
		return 0, fmt.Errorf("the run_ms %.40q is not a number of milliseconds, such as 2.5", text)
	}
	return time.Duration(math.Round(millis * float64(time.Millisecond))), nil
}
