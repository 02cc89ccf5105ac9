package torchbind

// #include "bridge.h"
import "C"

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// A Site is a place in a model that allocates. Equal sites are one pointer, across traces and loads. Do not change one.
type Site struct {
	// Operator is as in TorchScript, such as "aten::conv2d", or an autograd node, such as "AddmmBackward0". A fused
	// kernel goes by the operator that gives its first result.
	Operator string `json:"operator"`
	// Module is a path such as "layer1.0.conv1". It is empty for the root, and throughout a frozen model.
	Module string `json:"module"`
	// Frames is the Python stack when the model was exported, innermost first. If the file has no debug records, they
	// are lines of the code inside it. An autograd node has none.
	Frames []Frame `json:"frames"`
}

// A Frame is a line of Python.
type Frame struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Function string `json:"function"`
}

func (f Frame) String() string { return fmt.Sprintf("%s:%d", f.File, f.Line) }

var torchFile = regexp.MustCompile(
	`(^|[/\\])torch[/\\]((nn|jit|ao|autograd|fx|utils|amp|_\w+)[/\\]|(functional|overrides|_\w+)\.py$)|^<string>$`)

// UserFrame gives the innermost frame outside torch's own files, or else the innermost. It is zero if there is none.
func (s *Site) UserFrame() Frame {
	if s == nil || len(s.Frames) == 0 {
		return Frame{}
	}
	for _, frame := range s.Frames {
		if !torchFile.MatchString(frame.File) {
			return frame
		}
	}
	return s.Frames[0]
}

var sites = struct {
	sync.Mutex
	byNumber  map[int32]*Site
	byContent map[string]*Site
}{byNumber: map[int32]*Site{0: nil}, byContent: map[string]*Site{}}

func siteOf(number int32) *Site {
	sites.Lock()
	defer sites.Unlock()
	if site, known := sites.byNumber[number]; known {
		return site
	}
	var result *C.tm_result
	if check(C.tm_site_describe(C.int32_t(number), &result)) != nil {
		return nil
	}
	description, err := (*Device)(nil).takeResult(result) // it holds no tensor
	if err != nil {
		return nil
	}
	row := description.(Tuple)
	site := &Site{Operator: row[0].(string), Module: row[1].(string), Frames: parseFrames(row[2].([]any))}
	content := fmt.Sprintf("%#v", *site)
	if sites.byContent[content] == nil {
		sites.byContent[content] = site
	}
	sites.byNumber[number] = sites.byContent[content]
	return sites.byNumber[number]
}

// parseFrames reads the levels of a TorchScript call stack. Scripted code has a line for each. A traced operator has
// the whole Python stack, and the calls that lead to it add nothing.
func parseFrames(levels []any) []Frame {
	var original, archived []Frame
	traced := false
	for _, level := range levels {
		row := level.(Tuple)
		frame := Frame{Function: row[0].(string), File: row[1].(string), Line: int(row[2].(int64))}
		switch stack := row[4].(string); {
		case !row[3].(bool):
			archived = append(archived, frame)
		case stack == "":
			original = append(original, frame)
		case !traced:
			original, traced = append(original, parseTracedStack(stack)...), true
		}
	}
	if len(original) == 0 {
		return archived
	}
	return original
}

var (
	tracedLine = regexp.MustCompile(`(?m)^(.+)\((\d+)\): (\S*)`)
	// dispatchFunctions lie between each module and the next.
	dispatchFunctions = map[string]bool{"_slow_forward": true, "_call_impl": true, "_wrapped_call_impl": true}
)

func parseTracedStack(stack string) (frames []Frame) {
	for _, match := range tracedLine.FindAllStringSubmatch(stack, -1) {
		if strings.HasSuffix(strings.ReplaceAll(match[1], `\`, "/"), "torch/jit/_trace.py") {
			break // the rest is the script that exported the model
		}
		if line, err := strconv.Atoi(match[2]); err == nil && !dispatchFunctions[match[3]] {
			frames = append(frames, Frame{match[1], line, match[3]})
		}
	}
	return frames
}
