package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// The benchmark starts its own binary again, which here is the test's.
func init() {
	if len(os.Args) > 2 && os.Args[1] == "bench" && os.Args[2] == "answers" {
		main()
	}
}

// smallFleet writes the models a and b, of 4 MiB each, and a log that calls them in turn.
func smallFleet(t *testing.T) (dir, log string) {
	dir = t.TempDir()
	for seed, name := range []string{"a.pt", "b.pt"} {
		model := fixture.Synthetic(t, fixture.Spec{Seed: uint64(seed), Layers: 4, Width: 512})
		require.NoError(t, os.Rename(model.Path, filepath.Join(dir, name)))
	}
	log = filepath.Join(dir, "turns.txt")
	require.NoError(t, os.WriteFile(log, []byte(strings.Repeat("a\nb\n", 15)), 0o600))
	return dir, log
}

func TestBenchFleetGivesThePeersKeys(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		dir, log := smallFleet(t)
		args := []string{"bench", "fleet", dir, log, log, "-i", "1x512", "--budget", "1GiB", "--device", device.String()}
		lines := strings.Split(strings.TrimSpace(succeed(t, append(args, "--clients", "4,1", "--lanes", "2", "--json")...)), "\n")
		require.Len(t, lines, 2)
		for i, clients := range []float64{4, 1} {
			var got map[string]any
			require.NoError(t, json.Unmarshal([]byte(lines[i]), &got))
			require.Subset(t, got, map[string]any{"workload": "turns", "clients": clients, "requests": 27.0, "moved_mib_per_request": 0.0})
			for _, key := range []string{"per_second", "p50_ms", "p99_ms", "driver_mib"} {
				require.Positive(t, got[key], key)
			}
		}
		require.Contains(t, succeed(t, append(args, "--burst", "4", "--without", "replay")...), "after the burst")
	})
}

func TestBenchFleetNamesItsMistakes(t *testing.T) {
	dir, log := smallFleet(t)
	for want, args := range map[string][]string{
		"REQUESTS is missing":      {dir},
		`the requests name "a"`:    {t.TempDir(), log},
		"its inputs with --input":  {dir, log},
		"2 numbers for 1 logs":     {dir, log, "--clients", "1,2"},
		"from 1 to 1024":           {dir, log, "--clients", "0"},
		"a rising range":           {dir, log, "--text-lengths", "128-16"},
		"float16 or bfloat16":      {dir, log, "--dtype", "int8"},
		"give grpc or rest":        {dir, log, "--over", "http"},
		`"magic" is none of`:       {dir, log, "--without", "replay,magic"},
		"cannot be multiplied":     {dir, log, "-i", "1x5"},
		"too large for the budget": {dir, log, "-i", "1x512", "--budget", "1MiB"},
	} {
		stdout, stderr, status := command(t, append([]string{"bench", "fleet"}, args...)...)
		require.Equal(t, 1, status, want)
		require.Contains(t, stderr, want)
		require.Empty(t, stdout)
	}
}

func TestManagerFlagsReachTheConfig(t *testing.T) {
	var flags managerFlags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.add(set)
	require.NoError(t, set.Parse(strings.Fields("--budget 3GiB --host-budget 1MB --lanes 4 --without replay,paging")))
	want := manager.Config{Device: "cpu", Budget: 3 << 30, HostBudget: 1e6, Lanes: 4, DisableReplay: true, DisablePaging: true}
	require.Equal(t, want, flags.config("cpu"))
}

func TestBenchFleetOverEachProtocol(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		dir, log := smallFleet(t)
		budget := map[bool]string{false: "6MiB", true: "1GiB"}[device.IsCUDA()]
		for _, protocol := range remote.Protocols {
			got := decode[fleetRun](t, "bench", "fleet", dir, log, "-i", "1x512", "--device", device.String(), "--over", protocol,
				"--clients", "1", "--budget", budget, "--policy", "lru", "--without", "partial-eviction")
			require.Equal(t, "torchmem-"+protocol, got.Strategy)
			require.Equal(t, 27, got.Requests)
			require.Positive(t, got.DriverMiB)
			if !device.IsCUDA() {
				require.Equal(t, 4.0, got.MovedMiB, "only one model fits")
			}
		}
	})
}
