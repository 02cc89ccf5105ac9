package deploy_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/remote"
	"github.com/torchmem/torchmem/internal/servetest"
)

const (
	// Each has 4 MiB. Smaller ones would leave a budget that the room for a model's first call nearly empties.
	models   = 60
	budget   = models * (4 << 20) * 40 / 100
	clients  = 6
	requests = 2000
)

// A fleet is three real replicas behind HAProxy.
type fleet struct {
	servetest.Folder
	replicas []*servetest.Server
	client   *remote.Client
}

func startFleet(t *testing.T, binary string, folder servetest.Folder, config string) fleet {
	f := fleet{Folder: folder}
	var env []string
	for i := range 3 {
		replica := servetest.Start(t, binary, folder.Dir, fmt.Sprint("--budget=", budget))
		f.replicas = append(f.replicas, replica)
		env = append(env, fmt.Sprintf("REPLICA%d_HTTP=%s", i+1, replica.HTTP), fmt.Sprintf("REPLICA%d_GRPC=%s", i+1, replica.GRPC))
	}
	web, rpc := startHAProxy(t, config, env)
	var err error
	f.client, err = remote.Dial(web, rpc, remote.Credentials{})
	require.NoError(t, err)
	t.Cleanup(func() { f.client.Close() })
	return f
}

// send has the clients share out the requests, and checks every answer. ended hears how each went.
func (f fleet) send(t *testing.T, order []string, ended func(i int, began time.Time, err error)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(order); i = int(next.Add(1)) - 1 {
				began := time.Now()
				_, err := f.Call(t.Context(), f.client, "rest", order[i], i)
				ended(i, began, err)
			}
		})
	}
	running.Wait()
}

func draw(pick func() uint64) (order []string) {
	for range requests {
		order = append(order, fmt.Sprint("model", pick()))
	}
	return order
}

func TestRealReplicas(t *testing.T) {
	needHAProxy(t)
	specs := map[string]fixture.Spec{}
	for i := range uint64(models) {
		specs[fmt.Sprint("model", i)] = fixture.Spec{Seed: i, Layers: 1, Width: 1024}
	}
	binary, folder := servetest.Build(t), servetest.NewFolder(t, specs)

	config, err := os.ReadFile("haproxy.cfg")
	require.NoError(t, err)
	const balance = "balance hash var(txn.model)"
	require.Equal(t, 1, strings.Count(string(config), balance))
	roundRobin := filepath.Join(t.TempDir(), "round-robin.cfg")
	require.NoError(t, os.WriteFile(roundRobin, []byte(strings.Replace(string(config), balance, "balance roundrobin", 1)), 0o600))

	random := rand.New(rand.NewPCG(1, 2))
	uniform := draw(func() uint64 { return random.Uint64N(models) })
	for name, order := range map[string][]string{"uniform": uniform, "skewed": draw(rand.NewZipf(random, 1.1, 1, models-1).Uint64)} {
		t.Run(name+" calls move at most half the bytes of round robin", func(t *testing.T) {
			moved := func(config string) (bytes float64) {
				t.Run(filepath.Base(config), func(t *testing.T) {
					f := startFleet(t, binary, folder, config)
					f.send(t, order, func(_ int, _ time.Time, err error) { assert.NoError(t, err) })
					for _, replica := range f.replicas {
						bytes += replica.Metric("torchmem_moved_bytes_total")
					}
				})
				return bytes
			}
			hashed, spread := moved("haproxy.cfg"), moved(roundRobin)
			t.Logf("from a cold start, %.0f MiB against %.0f: a ratio of %.2f", hashed/(1<<20), spread/(1<<20), hashed/spread)
			require.LessOrEqual(t, hashed/spread, 0.5)
		})
	}

	t.Run("killing one loses only its calls in flight", func(t *testing.T) {
		f := startFleet(t, binary, folder, "haproxy.cfg")
		var mu sync.Mutex
		var dead time.Time
		var lost []time.Time // when each began
		f.send(t, uniform, func(i int, began time.Time, err error) {
			if i == requests/3 {
				assert.NoError(t, f.replicas[1].Process.Kill())
				assert.Error(t, f.replicas[1].Wait())
				dead = time.Now()
			}
			if mu.Lock(); err != nil {
				assert.NotErrorIs(t, err, servetest.ErrWrong)
				lost = append(lost, began)
			}
			mu.Unlock()
		})
		t.Logf("%d of %d calls were lost, with %d clients", len(lost), requests, clients)
		require.LessOrEqual(t, len(lost), 2*clients, "a client may send one more call as the replica dies")
		for _, began := range lost {
			require.True(t, began.Before(dead), "a call that began %v after the replica had ended was lost", began.Sub(dead))
		}
		_, err := f.Call(t.Context(), f.client, "grpc", uniform[0], 0)
		require.NoError(t, err)
	})
}
