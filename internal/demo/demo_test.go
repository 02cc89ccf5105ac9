package demo

import (
	"archive/zip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExtract(t *testing.T) {
	models, err := Extract(filepath.Join(t.TempDir(), "new"))
	require.NoError(t, err)
	require.Len(t, models, 6)
	for _, m := range models {
		archive, err := zip.OpenReader(m.Path)
		require.NoError(t, err)
		require.NoError(t, archive.Close())
		require.Len(t, m.Inputs, 2)
		require.Len(t, m.Wants, 2)
		for i := range m.Inputs {
			assert.NoError(t, m.Inputs[i].Err(), m.Name)
			assert.NoError(t, m.Wants[i].Err(), m.Name)
		}
	}
}

func TestExtractIntoAFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err := Extract(file)
	assert.ErrorContains(t, err, "not a directory")
}
