package torchbind

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDTypesMatchLibtorch(t *testing.T) {
	for name, want := range map[string]struct {
		scalarType, size int
		float            bool
	}{
		"uint8": {0, 1, false}, "int8": {1, 1, false}, "short": {2, 2, false}, "int": {3, 4, false},
		"long": {4, 8, false}, "half": {5, 2, true}, "float": {6, 4, true}, "double": {7, 8, true},
		"complex32": {8, 4, true}, "cfloat": {9, 8, true}, "complex128": {10, 16, true}, "Bool": {11, 1, false},
		"torch.bfloat16": {15, 2, true}, "float8_e5m2": {23, 1, true}, "float8_e4m3fn": {24, 1, true},
		"float8_e5m2fnuz": {25, 1, true}, "float8_e4m3fnuz": {26, 1, true}, "uint16": {27, 2, false},
		"uint32": {28, 4, false}, "uint64": {29, 8, false}, "float8_e8m0fnu": {44, 1, true},
	} {
		d, err := ParseDType(name)
		require.NoError(t, err)
		assert.EqualValues(t, want.scalarType, d, name)
		assert.Equal(t, want.size, d.Size(), name)
		assert.Equal(t, want.float, d.IsFloat(), name)

		text, err := json.Marshal(d)
		require.NoError(t, err)
		var back DType
		require.NoError(t, json.Unmarshal(text, &back))
		assert.Equal(t, d, back)
	}
}

func TestUnknownDTypes(t *testing.T) {
	for _, name := range []string{"", "float33", "qint8"} {
		assert.ErrorContains(t, new(DType).UnmarshalText([]byte(name)), "use one of uint8, int8")
	}
	const qint8 DType = 12
	assert.Zero(t, qint8.Size())
	assert.Equal(t, "dtype(12)", qint8.String())
	_, err := qint8.MarshalText()
	assert.Error(t, err)
}
