package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestServesAModel(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Seed: 1, Layers: 2, Width: 4})
	m, err := manager.New(manager.Config{Device: "cpu"})
	require.NoError(t, err)
	defer m.Close()
	require.NoError(t, register(m, filepath.Dir(model.Path)))
	send := func(method, path, body string) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		routes(m).ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
		return response
	}

	response := send("POST", "/models/synthetic", `{"shape": [1, 4], "data": [0.1, -0.2, 0.3, 0.9]}`)
	require.Equal(t, http.StatusOK, response.Code, response.Body)
	var got struct{ Data []float64 }
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &got))
	require.InDeltaSlice(t, model.Want(torchbind.FromSlice([]float32{0.1, -0.2, 0.3, 0.9}, 1, 4)).Float64s(), got.Data, 1e-5)

	require.Equal(t, http.StatusNotFound, send("POST", "/models/other", `{"data": [1]}`).Code)
	require.Equal(t, http.StatusBadRequest, send("POST", "/models/synthetic", `{"shape": [1, 4], "data": [1]}`).Code)
	require.Contains(t, send("GET", "/stats", "").Body.String(), `"calls":1`)
}
