// Package deploy_test runs haproxy.cfg in a real HAProxy, in front of real replicas and of ones that only say who they are.
package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

type replica struct {
	*httptest.Server
	draining atomic.Bool
}

type cluster struct {
	t          *testing.T
	replicas   [3]replica
	http, grpc string // HAProxy's URLs

	received atomic.Int64  // calls, by all replicas
	release  chan struct{} // ends the calls that ask to wait
}

func needHAProxy(t *testing.T) {
	if _, err := exec.LookPath("haproxy"); err != nil {
		t.Skip("needs haproxy on PATH")
	}
}

func start(t *testing.T) *cluster {
	needHAProxy(t)
	c := &cluster{t: t, release: make(chan struct{})}
	var env []string
	for i := range c.replicas {
		server := httptest.NewUnstartedServer(c.handler(i))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		t.Cleanup(server.Close)
		c.replicas[i].Server = server
		for _, protocol := range []string{"HTTP", "GRPC"} {
			env = append(env, fmt.Sprintf("REPLICA%d_%s=%s", i+1, protocol, server.Listener.Addr()))
		}
	}
	web, rpc := startHAProxy(t, "haproxy.cfg", env)
	c.http, c.grpc = "http://"+web, "http://"+rpc
	return c
}

// startHAProxy gives the addresses that it listens on.
func startHAProxy(t *testing.T, config string, env []string) (web, rpc string) {
	haproxy := exec.CommandContext(t.Context(), "haproxy", "-dW", "-f", config) // -dW makes warnings errors
	haproxy.Env, haproxy.Stdout, haproxy.Stderr = append(env, "LISTEN_HTTP=fd@3", "LISTEN_GRPC=fd@4"), t.Output(), t.Output()
	haproxy.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	for _, address := range []*string{&web, &rpc} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		defer listener.Close()
		file, err := listener.File()
		require.NoError(t, err)
		defer file.Close()
		*address, haproxy.ExtraFiles = listener.Addr().String(), append(haproxy.ExtraFiles, file)
	}
	require.NoError(t, haproxy.Start())
	t.Cleanup(func() { _ = haproxy.Wait() })
	return web, rpc
}

func (c *cluster) handler(i int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/health/ready" {
			if c.replicas[i].draining.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return
		}
		c.received.Add(1)
		switch order, _ := io.ReadAll(r.Body); string(order) {
		case "crash":
			panic(http.ErrAbortHandler)
		case "refuse":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "wait":
			select {
			case <-c.release:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(w, i)
	}
}

// post gives the replica that answered. It speaks HTTP/2 to the gRPC port, on a new connection.
func (c *cluster) post(url, order string) (int, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(order))
	if err != nil {
		return 0, err
	}
	client := http.DefaultClient
	if url == c.grpc {
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		defer transport.CloseIdleConnections()
		client = &http.Client{Transport: transport}
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, errors.New(response.Status)
	}
	var replica int
	_, err = fmt.Fscan(response.Body, &replica)
	return replica, err
}

func (c *cluster) home(path string) int {
	replica, err := c.post(c.http+path, "")
	require.NoError(c.t, err)
	return replica
}

func (c *cluster) homes(models int) (homes []int) {
	for i := range models {
		homes = append(homes, c.home(fmt.Sprintf("/v2/models/model%d/infer", i)))
	}
	return homes
}

func TestAllOfAModelsCallsGoToOneReplica(t *testing.T) {
	c := start(t)
	var shares [3]int
	for i, home := range c.homes(300) {
		if shares[home]++; i >= 20 {
			continue
		}
		for _, path := range []string{
			"/v2/models/model%d/versions/2/infer", "/v2/models/model%d", "/v2/models/model%d/ready?x=1",
			"/v2/models/%%6dodel%d/infer", "/v2/repository/models/model%d/unload",
		} {
			require.Equal(t, home, c.home(fmt.Sprintf(path, i)), path)
		}
	}
	require.InDeltaSlice(t, []int{100, 100, 100}, shares[:], 25, "three standard deviations")

	c.home("/v2/repository/index")
	_, err := c.post(c.http+"/metrics", "")
	require.ErrorContains(t, err, "404")
}

func TestAHotModelSpills(t *testing.T) {
	c := start(t)
	var (
		callers errgroup.Group
		shares  [3]atomic.Int64
	)
	home := c.home("/v2/models/hot/infer")
	for i := range int64(30) {
		callers.Go(func() error {
			replica, err := c.post(c.http+"/v2/models/hot/infer", "wait")
			shares[replica].Add(1)
			return err
		})
		require.Eventually(t, func() bool { return c.received.Load() == i+2 }, time.Minute, time.Millisecond)
	}
	close(c.release)
	require.NoError(t, callers.Wait())
	require.InDelta(t, 2*30/3, shares[home].Load(), 1, "twice the mean")
}

func TestADeadReplicaFailsNoNewCallAndMovesOnlyItsOwnModels(t *testing.T) {
	c := start(t)
	before := c.homes(30)
	require.Contains(t, before, 1)
	c.replicas[1].Close()
	for i, home := range c.homes(30) {
		require.NotEqual(t, 1, home)
		if before[i] != 1 {
			require.Equal(t, before[i], home)
		}
	}
}

func TestAReplicaThatIsNotReadyGetsNoCalls(t *testing.T) {
	c := start(t)
	home := c.home("/v2/models/a/infer")
	for _, draining := range []bool{true, false} {
		c.replicas[home].draining.Store(draining)
		require.Eventually(t, func() bool {
			replica, err := c.post(c.http+"/v2/models/a/infer", "")
			return err == nil && (replica != home) == draining
		}, time.Minute, 100*time.Millisecond)
		for i := 0; draining && i < 10; i++ {
			replica, err := c.post(c.grpc, "")
			require.NoError(t, err)
			require.NotEqual(t, home, replica)
		}
	}
}

func TestACallThatMayHaveRunIsNeverRepeated(t *testing.T) {
	c := start(t)
	for _, url := range []string{c.http + "/v2/models/a/infer", c.grpc} {
		// Over HTTP/1 the first crash is on a new connection, and the second on one that is used again.
		for _, order := range []string{"crash", "", "crash", "refuse"} {
			before := c.received.Load()
			_, err := c.post(url, order)
			require.Equal(t, order == "", err == nil, "%s: %v", order, err)
			require.Equal(t, before+1, c.received.Load(), order)
		}
	}
}
