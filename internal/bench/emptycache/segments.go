package emptycache

import (
	"cmp"
	"regexp"
	"strings"
)

// libtorch reads the allocator's options once, at start-up, from the first of these that is set.
const (
	cudaOptions    = "PYTORCH_CUDA_ALLOC_CONF"
	generalOptions = "PYTORCH_ALLOC_CONF"
)

var expandableOption = regexp.MustCompile(`(^|,)\s*expandable_segments\s*:\s*(\w+)\s*`)

func allocatorOptions(getenv func(string) string) string {
	return cmp.Or(getenv(cudaOptions), getenv(generalOptions))
}

func isExpandable(getenv func(string) string) bool {
	match := expandableOption.FindStringSubmatch(allocatorOptions(getenv))
	return match != nil && match[2] == "True"
}

// Environment gives the variables that start a process with [Standard] or [Expandable] segments. The allocator's other
// options stay as getenv has them.
func Environment(getenv func(string) string, segments string) []string {
	options := expandableOption.ReplaceAllString(allocatorOptions(getenv), "") + ",expandable_segments:"
	if options = strings.TrimPrefix(options, ","); segments == Expandable {
		options += "True"
	} else {
		options += "False"
	}
	return []string{cudaOptions + "=" + options, generalOptions + "=" + options}
}
