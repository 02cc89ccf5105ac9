// Package allocconf reads and writes the environment variables that set up libtorch's CUDA allocator.
package allocconf

import (
	"cmp"
	"os"
	"regexp"
	"strings"
)

// libtorch reads the allocator's options once, at start-up, from the first of these that is set.
const (
	cudaOptions    = "PYTORCH_CUDA_ALLOC_CONF"
	generalOptions = "PYTORCH_ALLOC_CONF"
)

var expandableOption = regexp.MustCompile(`(^|,)\s*expandable_segments\s*:\s*(\w+)\s*`)

func options() string { return cmp.Or(os.Getenv(cudaOptions), os.Getenv(generalOptions)) }

// Expandable reports whether this process has expandable segments.
func Expandable() bool {
	match := expandableOption.FindStringSubmatch(options())
	return match != nil && match[2] == "True"
}

// Environ gives the environment of a child process with or without expandable segments. Other options are kept.
func Environ(expandable bool) []string {
	setting := "False"
	if expandable {
		setting = "True"
	}
	all := strings.TrimPrefix(expandableOption.ReplaceAllString(options(), "")+",expandable_segments:"+setting, ",")
	return append(os.Environ(), cudaOptions+"="+all, generalOptions+"="+all)
}
