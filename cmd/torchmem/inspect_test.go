package main

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func inspectCase(t *testing.T, name string, flags ...string) inspection {
	t.Helper()
	return decode[inspection](t, append([]string{"inspect", fixture.Get(t, name).Path}, flags...)...)
}

func verdicts(in inspection) (applies []string) {
	for _, path := range in.FastPaths {
		applies = append(applies, path.Name+" "+path.Applies)
	}
	return applies
}

func TestInspectNamesEachKindOfWeight(t *testing.T) {
	require.Equal(t, []weightGroup{
		{"", torchbind.WeightAttribute, "float32", 1, 4 * 64},
		{"", torchbind.WeightContained, "float32", 5, 4 * (2*64 + 3*8)},
	}, inspectCase(t, "attributes").Groups)
	require.Equal(t, []weightGroup{
		{"embed", torchbind.WeightParameter, "float32", 1, 4 * 20 * 8},
		{"decode", torchbind.WeightParameter, "float32", 1, 0},
	}, inspectCase(t, "tied").Groups)
	require.Equal(t, []weightGroup{{"", torchbind.WeightBuffer, "float32", 3, 4 * 128}}, inspectCase(t, "views").Groups)
	require.Equal(t, torchbind.WeightConstant, inspectCase(t, "frozen").Groups[0].Kind)
	require.Contains(t, succeed(t, "inspect", fixture.Get(t, "quantized").Path), "is packed, and stays in host memory")
}

func TestInspectRowsAddUpAtEachDepth(t *testing.T) {
	rows := 0
	for _, depth := range []string{"1", "3", "99"} {
		in := inspectCase(t, "bert", "--depth", depth)
		var total int64
		for _, group := range in.Groups {
			total += group.Bytes
		}
		require.Equal(t, in.WeightsBytes, total)
		require.Greater(t, len(in.Groups), rows)
		rows = len(in.Groups)
	}
}

func TestInspectLooksInsideAWrapper(t *testing.T) {
	groups := groupWeights([]torchbind.Weight{
		{Module: "net.encoder.0", Bytes: 1}, {Module: "net.encoder.1", Bytes: 2}, {Module: "net.head", Bytes: 4},
	}, 1)
	require.Equal(t, []weightGroup{{Module: "net.encoder", Tensors: 2, Bytes: 3}, {Module: "net.head", Tensors: 1, Bytes: 4}}, groups)
}

func TestInspectShowsSharingAndState(t *testing.T) {
	require.Equal(t, [][]string{{"embed.weight", "decode.weight"}}, inspectCase(t, "tied").Shared)
	require.Equal(t, []string{"hidden"}, inspectCase(t, "state_reassigned").Writable)
	in := inspectCase(t, "state_view")
	require.Equal(t, []string{"whole", "tail"}, in.Writable)
	require.Contains(t, in.State, "'tail'")
	require.Equal(t, []string{"paging partly", "overlap no", "replay no"}, verdicts(in))
}

func TestInspectClaimsReplayOnlyAfterTrying(t *testing.T) {
	untried := []string{"paging yes", "overlap untried", "replay untried"}
	require.Equal(t, untried, verdicts(inspectCase(t, "views")))
	require.Equal(t, untried, verdicts(inspectCase(t, "views", "-i", "2x8", "--device", "cpu")))
	require.Equal(t, []string{"paging no", "overlap no", "replay untried"}, verdicts(inspectCase(t, "no_weights")))
	require.Contains(t, inspectCase(t, "random").FastPaths[2].Why, "random numbers")

	after := func(replays int64, refusal string) []string {
		tried := &manager.ModelStats{}
		tried.Replays, tried.Methods = replays, []torchbind.Method{{Name: "forward", NoReplay: refusal}}
		overlap, replay := methodPaths(torchbind.Method{Name: "forward"}, fastPath{Applies: "yes"}, tried)
		return []string{overlap.Applies, replay.Applies}
	}
	require.Equal(t, []string{"yes", "yes"}, after(2, ""))
	require.Equal(t, []string{"yes", "no"}, after(0, ""))
	require.Equal(t, []string{"no", "no"}, after(0, "it branches"))

	t.Run("gpu", func(t *testing.T) {
		flags := []string{"-i", "2x8", "--device", fixture.GPU(t).String()}
		require.Equal(t, []string{"paging yes", "overlap yes", "replay yes"}, verdicts(inspectCase(t, "views", flags...)))
		require.Contains(t, verdicts(inspectCase(t, "branch", flags...)), "replay no")
	})
}

func TestInspectPrintsNoEscapesFromTheFile(t *testing.T) {
	const key = "\x1b[\u009b\a" // as long as the key that it replaces, so the pickle stays whole
	original, err := zip.OpenReader(fixture.Get(t, "attributes").Path)
	require.NoError(t, err)
	defer original.Close()
	var edited bytes.Buffer
	archive := zip.NewWriter(&edited)
	for _, file := range original.File {
		r, err := file.Open()
		require.NoError(t, err)
		data, err := io.ReadAll(r)
		require.NoError(t, err)
		if filepath.Base(file.Name) == "data.pkl" {
			data = bytes.ReplaceAll(data, []byte("scale"), []byte(key))
		}
		w, err := archive.CreateHeader(&zip.FileHeader{Name: file.Name})
		require.NoError(t, err)
		_, err = w.Write(data)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	path := filepath.Join(t.TempDir(), key+".pt")
	require.NoError(t, os.WriteFile(path, edited.Bytes(), 0o600))
	require.Equal(t, path, decode[inspection](t, "inspect", path).Model)

	var text bytes.Buffer
	require.NoError(t, (&app{stdout: &text}).printInspection(&inspection{
		State: key, Methods: []torchbind.Method{{Name: key}},
		Groups: []weightGroup{{Module: key}}, Shared: [][]string{{key}}, Writable: []string{key},
		FastPaths: []fastPath{{Method: key, Why: key}},
	}))
	_, failure, _ := command(t, "inspect", path+key)
	for _, output := range []string{text.String(), failure, succeed(t, "inspect", path), succeed(t, "inspect", path, "--json")} {
		require.NotRegexp(t, "[\x1b\u009b\a]", output)
		require.Contains(t, output, `[\u009b`)
	}
}
