package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// These outrank what Go records. Set them with -ldflags='-X main.version=v1.2.3 -X main.commit=HASH'.
var version, commit string

type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// newVersionInfo takes what [debug.ReadBuildInfo] gives.
func newVersionInfo(build *debug.BuildInfo, known bool) versionInfo {
	v := versionInfo{Version: version, Commit: commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if known {
		v.Version = cmp.Or(v.Version, build.Main.Version)
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				v.Commit = cmp.Or(v.Commit, setting.Value)
			}
		}
	}
	v.Version = cmp.Or(v.Version, "(devel)")
	return v
}

func (v versionInfo) String() string {
	return "torchmem " + v.Version + ", commit " + cmp.Or(v.Commit, "unknown") + ", " + v.Go + " " + v.Platform
}

// addVersion adds the version command, and --version.
func (a *app) addVersion(root *cobra.Command) {
	v := newVersionInfo(debug.ReadBuildInfo())
	root.Version = v.String()
	root.SetVersionTemplate("{{.Version}}\n")
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Long:  "Print the version. It installs and builds nothing; `torchmem doctor` gives libtorch's.",
		Args:  operands(),
		RunE:  func(*cobra.Command, []string) error { return a.print(v, func() { a.printf("%s\n", v) }) },
	})
}
