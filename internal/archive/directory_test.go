package archive

import (
	"archive/zip"
	"bytes"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTruncatedArchives(t *testing.T) {
	content := fixture(t, "linear.pt")
	for _, length := range []int{4, 100, len(content) / 2, len(content) - 1} {
		_, err := Open(write(t, content[:length]))
		assert.ErrorIs(t, err, ErrFormat)
		assert.ErrorContains(t, err, "truncated")
	}
}

func TestNoDamagedByteChangesTheWeights(t *testing.T) {
	content := fixture(t, "linear.pt")
	sound := open(t, content)
	placements, size := pack(sound.Tensors())
	want := make([]byte, size)
	require.NoError(t, sound.Plan(placements).Read(t.Context(), want, 0))

	path := write(t, nil)
	for i := range content {
		damaged := slices.Clone(content)
		damaged[i] ^= 0xff
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		a, err := Open(path)
		if err != nil {
			continue
		}
		// A record whose name was hit is gone; libtorch then reports it missing.
		if placements, _ := pack(a.Tensors()); len(placements) == 2 {
			if got := make([]byte, size); a.Plan(placements).Read(t.Context(), got, 0) == nil {
				assert.Equal(t, want, got, "byte %d", i)
			}
		}
		require.NoError(t, a.Close())
	}
}

func TestUnusableEntries(t *testing.T) {
	for want, header := range map[string]zip.FileHeader{
		"encrypted":         {Name: "m/data/0", Flags: flagEncrypted},
		"zip method 12":     {Name: "m/data/0", Method: 12},
		"two records named": {Name: "m/data.pkl"},
		"impossible length": {Name: "m/data/0", UncompressedSize64: 5},
		"overlaps":          {Name: "m/data/0", UncompressedSize64: 60, CompressedSize64: 60},
		"expands past":      {Name: "m/data/0", Method: zip.Deflate, UncompressedSize64: 17 << 30},
		"code and pickles":  {Name: "m/code/a.py", Method: zip.Deflate, UncompressedSize64: 2 << 30},
	} {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		_, err := w.CreateRaw(&header)
		require.NoError(t, err)
		finish(t, w, model())
		_, err = Open(write(t, out.Bytes()))
		assert.ErrorContains(t, err, want)
	}
}

func finish(t *testing.T, w *zip.Writer, entries []entry) {
	for _, e := range entries {
		file, err := w.Create(e.name)
		require.NoError(t, err)
		_, err = file.Write(e.content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
}

var zeros = make([]byte, 1<<20)

// A sparseFile leaves a hole where it is given nothing but zeros.
type sparseFile struct{ file *os.File }

func (s sparseFile) Write(p []byte) (int, error) {
	if !bytes.HasPrefix(zeros, p) {
		return s.file.Write(p)
	}
	_, err := s.file.Seek(int64(len(p)), io.SeekCurrent)
	return len(p), err
}

func TestArchiveOver4GiB(t *testing.T) {
	if testing.Short() {
		t.Skip("reads 4 GiB")
	}
	const mebibytes = 4097
	var crc uint32
	for range mebibytes {
		crc = crc32.Update(crc, crc32.IEEETable, zeros)
	}
	file, err := os.Create(write(t, nil))
	require.NoError(t, err)
	w := zip.NewWriter(sparseFile{file})
	big, err := w.CreateRaw(&zip.FileHeader{
		Name: "m/data/0", CRC32: crc, CompressedSize64: mebibytes << 20, UncompressedSize64: mebibytes << 20,
	})
	for i := 0; i < mebibytes && err == nil; i++ {
		_, err = big.Write(zeros)
	}
	require.NoError(t, err)
	finish(t, w, model(entry{"m/data/1", []byte("beyond")}))
	require.NoError(t, file.Close())

	a, err := Open(file.Name())
	require.NoError(t, err)
	defer a.Close()
	assert.EqualValues(t, mebibytes<<20, a.Tensors()[0].Size)
	assert.NoError(t, a.Verify(t.Context(), a.Tensors()))
	got := make([]byte, 6)
	require.NoError(t, a.Plan([]Placement{{Record: a.Tensors()[1]}}).Read(t.Context(), got, 0))
	assert.Equal(t, "beyond", string(got))
}
