package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fakemanager"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/metrics"
	"github.com/torchmem/torchmem/torchbind"
)

const mib = 1 << 20

// watch gives a function that scrapes the source, through a registry that checks every series.
func watch(t *testing.T, source metrics.Source) (scrape func() string) {
	collector, registry := metrics.New(source), prometheus.NewPedanticRegistry()
	t.Cleanup(collector.Close)
	require.NoError(t, registry.Register(collector))
	return func() string {
		response := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		require.Equal(t, http.StatusOK, response.Code, response.Body)
		return response.Body.String()
	}
}

// series parses a scrape. The names lack their prefix.
func series(t *testing.T, text string) map[string]float64 {
	all := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^torchmem_(.*) (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[2], 64)
		require.NoError(t, err)
		all[match[1]] = value
	}
	return all
}

// requireSeries checks some series, and gives them all.
func requireSeries(t *testing.T, text string, want map[string]float64) map[string]float64 {
	t.Helper()
	all, named := series(t, text), series(t, text)
	maps.DeleteFunc(named, func(name string, _ float64) bool { _, wanted := want[name]; return !wanted })
	require.Equal(t, want, named)
	return all
}

// open registers models of 16 MiB, under a budget that holds two.
func open(t *testing.T, names ...string) (*manager.Manager, *torchbind.Tensor) {
	m, err := manager.New(manager.Config{Device: "cpu", Budget: 40 * mib, DisablePartialEviction: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	model := fixture.Synthetic(t, fixture.Spec{Layers: 4, Width: 1024})
	for _, name := range names {
		require.NoError(t, m.Register(t.Context(), name, model.Path))
	}
	return m, model.Input(1, 0)
}

func TestAScrapeFollowsARealManager(t *testing.T) {
	m, x := open(t, "a", "b", "c")
	scrape := watch(t, m)
	for _, name := range []string{"a", "a", "b", "c", "c"} {
		_, err := m.Infer(t.Context(), name, x)
		require.NoError(t, err)
	}
	_, err := m.Infer(t.Context(), "c", torchbind.FromSlice([]float32{1}, 1, 1))
	require.ErrorIs(t, err, torchbind.ErrTorch)
	require.NoError(t, m.Evict(t.Context(), "c"))
	require.NoError(t, m.Prefetch(t.Context(), "c"))

	got := requireSeries(t, scrape(), map[string]float64{
		`device_info{device="cpu"}`: 1, `budget_bytes{tier="device"}`: 40 * mib, "models": 3,
		`calls_total{outcome="ok"}`: 5, `calls_total{outcome="model_error"}`: 1, "hits_total": 2, "loads_total": 3,
		"swap_ins_total": 4, `call_duration_seconds_count{result="miss"}`: 3, `model_resident{model="c"}`: 1,
		`model_calls_total{model="c",result="failed"}`: 1, `model_calls_total{model="a",result="hit"}`: 1,
		`evictions_total{cause="requested",tier="device"}`: 1, `evictions_total{cause="idle",tier="device"}`: 0,
		`memory_bytes{model="a",purpose="weights",tier="device"}`: 0, `model_resident{model="a"}`: 0,
	})
	require.Positive(t, got[`evictions_total{cause="pressure",tier="device"}`])
	require.InEpsilon(t, 16*mib, got[`memory_bytes{model="c",purpose="weights",tier="device"}`], 0.01)
	require.InEpsilon(t, 64*mib, got["moved_bytes_total"], 0.01)
	require.Greater(t, got["process_memory_bytes"], float64(16*mib))

	require.NoError(t, m.Unregister(t.Context(), "c"))
	text := scrape()
	require.NotContains(t, text, `model="c"`)
	requireSeries(t, text, map[string]float64{`calls_total{outcome="ok"}`: 5, "loads_total": 3, "models": 2})
}

func TestScrapesDuringCallsLoseNone(t *testing.T) {
	m, x := open(t, "a", "b", "c")
	scrape := watch(t, m)
	var callers errgroup.Group
	for i := range 30 {
		callers.Go(func() error {
			_, err := m.Infer(t.Context(), string(rune('a'+i%3)), x)
			return err
		})
		scrape()
	}
	require.NoError(t, callers.Wait())
	got := series(t, scrape())
	require.EqualValues(t, 30, got[`calls_total{outcome="ok"}`])
	require.EqualValues(t, 10, got[`model_calls_total{model="b",result="hit"}`]+got[`model_calls_total{model="b",result="miss"}`])
}

// gpu has a different value in every field. Its one model is partly resident.
func gpu() *fakemanager.Manager {
	return &fakemanager.Manager{Snapshot: manager.Stats{
		Device: "cuda:0", Budget: 1000, Available: 900, Used: 123, Weights: 100, Reserved: 20, Graphs: 3, Process: new(int64(800)),
		HostBudget: 2000, HostUsed: 364, CacheEmpties: 4, Waiting: 5, Running: 6,
		Counters: manager.Counters{Replays: 7, Captures: 8, Loads: 9, SwapIns: 10, MovedBytes: 11, Shortages: 12},
		Models: []manager.ModelStats{{
			Name: "a", Tier: manager.TierHost, DeviceBytes: 100, HostBytes: 300, WeightsBytes: 299,
			Replays: 13, Loads: 14, SwapIns: 15, MovedBytes: 16, Evictions: 17,
		}},
	}}
}

func TestEachFigureHasItsSeries(t *testing.T) {
	source := gpu()
	scrape := watch(t, source)
	source.Called(manager.Call{Model: "a", Queued: 250 * time.Millisecond, Total: 2 * time.Second})
	source.Evicted(manager.Eviction{Model: "a", From: manager.TierHost, To: manager.TierFile, Bytes: 18, Cause: "a_later_cause"})
	requireSeries(t, scrape(), map[string]float64{
		`budget_bytes{tier="device"}`: 1000, `budget_bytes{tier="host"}`: 2000, "available_bytes": 900, "process_memory_bytes": 800,
		`memory_bytes{model="a",purpose="weights",tier="device"}`: 100, `memory_bytes{model="a",purpose="weights",tier="host"}`: 300,
		`memory_bytes{model="",purpose="allocator",tier="device"}`: 20, `memory_bytes{model="",purpose="graphs",tier="device"}`: 3,
		`memory_bytes{model="",purpose="staging",tier="host"}`: 64, "cache_empties_total": 4, "calls_waiting": 5, "calls_running": 6,
		"replays_total": 7, "captures_total": 8, "loads_total": 9, "swap_ins_total": 10, "moved_bytes_total": 11, "shortages_total": 12,
		`model_replays_total{model="a"}`: 13, `model_loads_total{model="a"}`: 14, `model_swap_ins_total{model="a"}`: 15,
		`model_moved_bytes_total{model="a"}`: 16, `model_evictions_total{model="a"}`: 17, `model_size_bytes{model="a"}`: 299,
		`model_resident{model="a"}`: 0, `model_call_seconds_total{model="a"}`: 2, `model_queue_seconds_total{model="a"}`: 0.25,
		`evictions_total{cause="a_later_cause",tier="host"}`: 1, `evicted_bytes_total{cause="a_later_cause",tier="host"}`: 18,
		`queue_duration_seconds_bucket{result="miss",le="0.1"}`: 0, `queue_duration_seconds_bucket{result="miss",le="0.25"}`: 1,
		`call_duration_seconds_bucket{result="miss",le="1"}`: 0, `call_duration_seconds_bucket{result="miss",le="2.5"}`: 1,
	})

	source.Snapshot = manager.Stats{}
	dormant := scrape()
	require.NotRegexp(t, `device_info|process_memory|model="a"`, dormant)
	requireSeries(t, dormant, map[string]float64{`calls_total{outcome="ok"}`: 1, `memory_bytes{model="",purpose="weights",tier="device"}`: 0})
}

func TestErrorsHaveOutcomes(t *testing.T) {
	for outcome, err := range map[string]error{
		"canceled": context.Canceled, "deadline": context.DeadlineExceeded, "queue_full": manager.ErrQueueFull,
		"too_large": errors.Join(torchbind.ErrOutOfMemory, manager.ErrTooLarge), "out_of_memory": torchbind.ErrOutOfMemory,
		"bad_argument": torchbind.ErrArgument, "bad_file": torchbind.ErrChanged, "device_lost": torchbind.ErrDeviceLost,
		"closed": manager.ErrClosed, "other": os.ErrPermission,
	} {
		source := gpu()
		scrape := watch(t, source)
		source.Called(manager.Call{Model: "a", Hit: true, Err: fmt.Errorf("wrapped: %w", err)})
		requireSeries(t, scrape(), map[string]float64{`calls_total{outcome="` + outcome + `"}`: 1, "hits_total": 0})
	}
}

var oddNames = []string{"a\xff", "a\xfe", `"a\xff"`, "two\nlines", `back\slash"} 1`, "模型", "nul\x00"}

func TestOddNamesKeepTheirOwnSeries(t *testing.T) {
	m, x := open(t, oddNames...)
	scrape := watch(t, m)
	for _, name := range oddNames {
		_, err := m.Infer(t.Context(), name, x)
		require.NoError(t, err)
	}
	text := scrape()
	require.Len(t, regexp.MustCompile(`(?m)^torchmem_model_calls_total.*"miss"} 1$`).FindAllString(text, -1), len(oddNames))
	require.Contains(t, text, `model="\"a\\xff\""`)
	require.Contains(t, text, `model="模型"`)
}

func TestPromtoolFindsNothingWrong(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("needs promtool on PATH")
	}
	check := func(text string) (string, error) {
		command := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
		command.Stdin = strings.NewReader(text)
		out, err := command.CombinedOutput()
		return string(out), err
	}
	m, _ := open(t, oddNames...)
	for _, source := range []metrics.Source{m, gpu(), &fakemanager.Manager{}} {
		text := watch(t, source)()
		out, err := check(text)
		require.NoError(t, err, out)
		require.Empty(t, out)
		_, err = check(strings.ReplaceAll(text, "hits_total", "hits"))
		require.Error(t, err, "a counter without its suffix")
	}
}

func TestAThousandModelsTakeFourteenSeriesEach(t *testing.T) {
	source := gpu()
	source.Snapshot.Models = nil
	scrape := watch(t, source)
	fixed := len(series(t, scrape()))
	require.Less(t, fixed, 200)
	for i := range 1000 {
		name := fmt.Sprintf("model%04d", i)
		source.Snapshot.Models = append(source.Snapshot.Models, manager.ModelStats{Name: name})
		for _, err := range []error{nil, context.Canceled, manager.ErrQueueFull} {
			source.Called(manager.Call{Model: name, Err: err})
		}
	}
	text := scrape()
	require.Len(t, series(t, text), fixed+14*1000)
	require.Equal(t, 1000, strings.Count(text, `",result="failed"} 2`+"\n"))
}

func TestPastNamesAreForgottenWithoutScrapes(t *testing.T) {
	source := gpu()
	scrape := watch(t, source)
	source.Called(manager.Call{Model: "a"})
	for i := range 1000 {
		source.Called(manager.Call{Model: fmt.Sprint("gone", i)})
	}
	source.Snapshot.Models = append(source.Snapshot.Models, manager.ModelStats{Name: "gone0"})
	requireSeries(t, scrape(), map[string]float64{
		`model_calls_total{model="a",result="miss"}`: 1, `model_calls_total{model="gone0",result="miss"}`: 0,
	})
}

func TestAModelThatComesDuringAScrapeKeepsItsCalls(t *testing.T) {
	source := &fakemanager.Manager{}
	scrape := watch(t, source)
	source.AfterStats = func() {
		source.Snapshot.Models, source.AfterStats = []manager.ModelStats{{Name: "new"}}, nil
		source.Called(manager.Call{Model: "new"})
	}
	scrape()
	requireSeries(t, scrape(), map[string]float64{`model_calls_total{model="new",result="miss"}`: 1})
}

func TestCountingACallAllocatesNothing(t *testing.T) {
	source := gpu()
	collector := metrics.New(source)
	require.Zero(t, testing.AllocsPerRun(100, func() { source.Called(manager.Call{Model: "a", Hit: true, Total: time.Millisecond}) }))
	collector.Close()
	require.Nil(t, source.Called)
}
