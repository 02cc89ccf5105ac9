package status_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fakemanager"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/viewer"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/status"
)

const mib = 1 << 20

// seen is what testdata/probe.html finds.
type seen struct {
	Text                 string
	Tags, Links, Colours []string
	Models, Evictions    [][]string
	Shares               []float64 // of the budgets' bars
	Overflows            []bool    // on a desktop, and on a phone
	RunsScripts          bool
}

func browse(t *testing.T, page *status.Page) seen {
	return viewer.Browse[seen](t, "testdata/probe.html", page)
}

func request(handler http.Handler, method, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, target, nil))
	return response
}

// gpu has a model that is only in its file, one that is partly resident, and a resident one.
func gpu() *fakemanager.Manager {
	return &fakemanager.Manager{Snapshot: manager.Stats{
		Device: "cuda:0", Budget: 1000 * mib, Available: 900 * mib, Used: 750 * mib, Weights: 500 * mib, Reserved: 200 * mib,
		Graphs: 50 * mib, Process: new(int64(950 * mib)), HostBudget: 2000 * mib, HostUsed: 800 * mib,
		Models: []manager.ModelStats{
			{Name: "cold", Tier: manager.TierFile},
			{Name: "partly", Tier: manager.TierHost, DeviceBytes: 100 * mib, HostBytes: 300 * mib, WeightsBytes: 300 * mib},
			{
				Name: "warm", Tier: manager.TierDevice, Pinned: true, DeviceBytes: 400 * mib, HostBytes: 400 * mib,
				WeightsBytes: 399 * mib, LastUsed: time.Now().Add(-150 * time.Minute),
				Calls: 1234, SwapIns: 3, Evictions: 2,
			},
		},
	}}
}

func TestPageShowsTiersBudgetsAndEvictions(t *testing.T) {
	source := gpu()
	page := status.New(source)
	source.Evicted(manager.Eviction{Model: "cold", From: "host", To: "file", Bytes: 128 * mib, Cause: manager.CauseHostPressure})
	source.Evicted(manager.Eviction{Model: "partly", From: "device", To: "host", Bytes: 200 * mib, Cause: manager.CausePressure})
	s := browse(t, page)
	require.Equal(t, [][]string{
		{"warm", "device pinned", "", "400 MiB", "400 MiB", "399 MiB", "1,234", "3", "2", "2 hours ago"},
		{"partly", "host", "", "100 MiB", "300 MiB", "300 MiB", "0", "0", "0", "never"},
		{"cold", "file", "", "–", "–", "–", "0", "0", "0", "never"},
	}, s.Models)
	require.Len(t, s.Evictions, 2)
	require.Equal(t, []string{"partly", "device", "host", "200 MiB", "pressure a call needed the room"}, s.Evictions[0][1:])
	require.InDeltaSlice(t, []float64{0.5, 0.2, 0.05, 0.35, 0.05}, s.Shares, 0.005)
	require.Len(t, s.Colours, 4, "the policy lets the style sheet through")
	require.False(t, s.RunsScripts)
	require.Equal(t, []bool{false, false}, s.Overflows)
	require.Equal(t, []string{"/page?refresh", "/page?format=json", "/page?format=pprof"}, s.Links)
	for _, want := range []string{"750 MiB of 1000 MiB", "Only 900 MiB", "950 MiB", "1 of 3 resident"} {
		require.Contains(t, s.Text, want)
	}
}

func TestARealManagersNamesStayText(t *testing.T) {
	markup := `'"></table><img src=x onerror=alert(1)><script>é&amp;{{1}}` + strings.Repeat("long", 100)
	m, err := manager.New(manager.Config{Device: "cpu", Budget: 24 * mib})
	require.NoError(t, err)
	defer m.Close()
	page := status.New(m)
	defer page.Close()
	model := fixture.Synthetic(t, fixture.Spec{Layers: 4, Width: 1024})
	for _, name := range []string{markup, "bad\xff"} {
		require.NoError(t, m.Register(t.Context(), name, model.Path))
		_, err := m.Infer(t.Context(), name, model.Input(1, 0))
		require.NoError(t, err)
	}
	s := browse(t, page)
	require.Equal(t, []string{`"bad\xff"`, "device", "", "16.0 MiB"}, s.Models[0][:4])
	require.Equal(t, []string{markup, "file"}, s.Models[1][:2])
	require.Equal(t, []string{markup, "device", "file"}, s.Evictions[0][1:4])
	require.NotContains(t, s.Tags, "img")
	require.NotContains(t, s.Tags, "script")
	require.NotContains(t, s.Text, "Pinned host memory")
	require.Equal(t, []bool{false, false}, s.Overflows)
}

func TestOnlyTheLatestEvictionsAreKept(t *testing.T) {
	source := gpu()
	page := status.New(source)
	for i := range 500 {
		source.Evicted(manager.Eviction{Model: fmt.Sprint(i)})
	}
	var got struct {
		manager.Stats
		Latest []manager.Eviction `json:"latest_evictions"`
	}
	require.NoError(t, json.Unmarshal(request(page, http.MethodGet, "/?format=json").Body.Bytes(), &got))
	require.EqualValues(t, 750*mib, got.Used)
	require.Len(t, got.Latest, 50)
	require.Equal(t, []string{"499", "450"}, []string{got.Latest[0].Model, got.Latest[49].Model})
	page.Close()
	require.Nil(t, source.Evicted)
}

func TestOddStatesAndRequests(t *testing.T) {
	source := &fakemanager.Manager{}
	page := status.New(source)
	require.Contains(t, request(page, http.MethodGet, "/").Body.String(), "Dormant")
	require.NotContains(t, request(page, http.MethodGet, "/").Body.String(), "http-equiv")
	require.Contains(t, request(page, http.MethodGet, "/?refresh").Body.String(), `http-equiv="refresh"`)
	require.Equal(t, http.StatusBadRequest, request(page, http.MethodGet, "/?format=xml").Code)
	require.Equal(t, http.StatusMethodNotAllowed, request(page, http.MethodPost, "/").Code)

	source.Snapshot = manager.Stats{Device: "cuda:0", Models: []manager.ModelStats{{Name: "a"}}} // a budget of zero
	response := request(page, http.MethodGet, "/")
	require.Equal(t, http.StatusOK, response.Code)
	require.NotRegexp(t, `NaN|Inf|ZgotmplZ`, response.Body.String())
}

func TestGoToolPprofReadsTheProfileFromAURL(t *testing.T) {
	server := httptest.NewServer(status.Profile(gpu()))
	defer server.Close()
	url := server.URL + "/debug/pprof/memory"
	top := viewer.Pprof(t, url, "-top", "-unit=MB")
	require.Contains(t, top, "of 1750MB total", "the process on the device, and the pinned memory")
	require.Contains(t, top, "800MB 45.71% model warm")
	require.Contains(t, top, "200MB 11.43% device/outside_budget")
	require.Contains(t, top, "100MB 5.71% host/staging")
	require.Contains(t, viewer.Pprof(t, url, "-traces"), "100MB model partly device/weights device")
	require.Contains(t, viewer.Pprof(t, url, "-top", "-tagfocus=tier=host"), "accounting for 800MB")

	dormant := httptest.NewServer(status.New(&fakemanager.Manager{}))
	defer dormant.Close()
	require.Contains(t, viewer.Pprof(t, dormant.URL+"/status?format=pprof", "-raw"), "memory held on no device")
}
