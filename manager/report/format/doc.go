// Package format turns a [report.Report] into files for other tools, and reads a saved one.
//
// [HTML] writes a page, [Pprof] a profile for `go tool pprof`, and [Snapshot] a pickle for PyTorch's memory viewer.
// None of them needs libtorch. The package stands apart so that a program which only measures links none of it.
package format
