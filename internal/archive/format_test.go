package archive

import (
	"archive/zip"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOtherFilesAreRefusedByName(t *testing.T) {
	text := func(content string) string { return write(t, []byte(content)) }
	listing := func(name string) string { return write(t, zipped(t, zip.Store, entry{name: name})) }
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))

	for path, want := range map[string]string{
		"testdata/state_dict.pt":              "from torch.save",
		"testdata/state_dict_without_crcs.pt": "from torch.save",
		"testdata/module.pt":                  "from torch.save",
		"testdata/legacy.pt":                  "legacy format",
		"testdata/exported.pt2":               ".pt2 package",
		"testdata":                            "a directory",
		pipe:                                  "a pipe",

		text(""): "is empty",
		text("\x02\x00\x00\x00\x00\x00\x00\x00{}"): "safetensors",
		text("\x08\x08\x12\x07pytorch"):            "ONNX",
		text("$\x00\x00\x00PTMF"):                  "PyTorch Mobile",
		text("\x80\x04\x95"):                       "Python pickle",
		text("\n<!DOCTYPE html>"):                  "web page",
		text("x"):                                  "not a zip archive",

		text("version https://git-lfs.github.com/spec/v1\n"): "git lfs pull",

		write(t, zipped(t, zip.Store)):    "empty zip",
		listing("model.pt"):               "not in a folder",
		listing("photos/cat.jpg"):         "something else",
		listing("m/code/a.py"):            "lacks one of",
		listing("m/model.json"):           "PyTorch 1.2",
		listing("m/.data/extern_modules"): "torch.package",
	} {
		_, err := Open(path)
		assert.ErrorIs(t, err, ErrFormat, want)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, path)
	}
}
