package archive

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An entry is a file of a test's archive.
type entry struct {
	name    string
	content []byte
}

// model returns the least that counts as TorchScript, with a record for each tensor.
func model(tensors ...entry) []entry {
	return append(tensors, entry{"m/data.pkl", []byte(".")}, entry{"m/constants.pkl", []byte(".")},
		entry{"m/code/__torch__.py", []byte("class M(Module): pass")})
}

func zipped(t testing.TB, method uint16, entries ...entry) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, e := range entries {
		file, err := w.CreateHeader(&zip.FileHeader{Name: e.name, Method: method})
		require.NoError(t, err)
		_, err = file.Write(e.content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func write(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "model.pt")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func fixture(t testing.TB, name string) []byte {
	content, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return content
}

func open(t testing.TB, content []byte) *Archive {
	a, err := Open(write(t, content))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, a.Close()) })
	return a
}

func TestTensorsOfRealModels(t *testing.T) {
	weight, _ := binary.Append(nil, binary.LittleEndian, []float32{0, 1, 2, 3, 4, 5})
	for name, folder := range map[string]string{"linear.pt": "data/", "frozen.pt": "constants/"} {
		content := fixture(t, name)
		a := open(t, content)
		assert.EqualValues(t, len(content), a.Size())
		require.Len(t, a.Tensors(), 2)
		assert.Equal(t, Record{
			Name: folder + "0", Offset: int64(bytes.Index(content, weight)), Size: 24, Packed: 24,
			CRC: crc32.ChecksumIEEE(weight), Stored: true, Constant: name == "frozen.pt",
		}, a.Tensors()[0])
		assert.NoError(t, a.Verify(t.Context(), a.Tensors()))
	}
}

func TestDeferrable(t *testing.T) {
	for name, want := range map[string]bool{
		"linear.pt": true, "frozen.pt": true, "attributes.pt": true,
		"setstate.pt": false, "sparse.pt": false, "qtensor.pt": false, "quantized.pt": false,
	} {
		assert.Equal(t, want, open(t, fixture(t, name)).Deferrable(), name)
	}
	assert.True(t, open(t, zipped(t, zip.Store, model()...)).Deferrable())
	assert.False(t, open(t, zipped(t, zip.Store, model(entry{"m/byteorder", []byte("big")})...)).Deferrable())
	assert.True(t, readsWeights("data.pkl", []byte("c__torch__.torch.classes.custom\nStack\n")))
}

func TestOpenChecksCodeAndPickles(t *testing.T) {
	content := zipped(t, zip.Store, model(entry{"m/version", []byte("ten")})...)
	for text, record := range map[string]string{"pass": "code/__torch__.py", "ten": "version"} {
		_, err := Open(write(t, bytes.Replace(content, []byte(text), bytes.ToUpper([]byte(text)), 1)))
		assert.ErrorIs(t, err, ErrCorrupt)
		assert.ErrorContains(t, err, "record "+record)
	}
}

func TestReplacingThePathLeavesTheArchiveAlone(t *testing.T) {
	a := open(t, fixture(t, "linear.pt"))
	require.NoError(t, os.Rename(write(t, fixture(t, "frozen.pt")), a.Path()))
	assert.NoError(t, a.Unchanged())
	assert.NoError(t, a.Verify(t.Context(), a.Tensors()))
}

func TestMissingAndClosedFiles(t *testing.T) {
	_, err := Open(filepath.Join(t.TempDir(), "missing.pt"))
	assert.ErrorIs(t, err, fs.ErrNotExist)

	a := open(t, fixture(t, "linear.pt"))
	require.NoError(t, a.Close())
	assert.ErrorIs(t, a.Verify(t.Context(), a.Tensors()), os.ErrClosed)
}
