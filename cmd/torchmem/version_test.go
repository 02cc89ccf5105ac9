package main

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersionComesFromTheLinkerOrElseTheBuild(t *testing.T) {
	build := &debug.BuildInfo{Main: debug.Module{Version: "v1.0.0"}, Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: "abc"}}}
	require.Contains(t, newVersionInfo(build, true).String(), "torchmem v1.0.0, commit abc,")
	require.Contains(t, newVersionInfo(nil, false).String(), "torchmem (devel), commit unknown,")

	version, commit = "v2.0.0", "def"
	defer func() { version, commit = "", "" }()
	require.Contains(t, newVersionInfo(build, true).String(), "torchmem v2.0.0, commit def,")
	require.Equal(t, succeed(t, "version"), succeed(t, "--version"))
	require.Equal(t, map[string]string{"version": "v2.0.0", "commit": "def", "go": runtime.Version(), "platform": "linux/" + runtime.GOARCH},
		decode[map[string]string](t, "version", "--device", "absent"), "it opens no device")
}
