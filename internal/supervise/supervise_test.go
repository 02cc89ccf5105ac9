package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The tests' binary is their worker. It answers one connection with its state, and then does as that connection says.
func TestMain(m *testing.M) {
	if !IsWorker() {
		os.Exit(m.Run())
	}
	if err := work(); err != nil && !errors.Is(err, context.Canceled) { // it can be stopped while it waits
		os.Exit(3)
	}
}

func work() error {
	ctx, w, err := Join(context.Background())
	if err != nil {
		return err
	}
	var count int
	conns, err := w.Await(ctx, &count)
	if count < 0 {
		w.Leave(errors.New("a negative count"))
		return nil
	}
	listener, listenErr := net.FileListener(w.Sockets[0])
	if err := errors.Join(err, listenErr, w.Save(count+1)); err != nil {
		return err
	}
	w.Serving()
	context.AfterFunc(ctx, func() { os.Exit(0) })
	for _, conn := range conns {
		fmt.Fprint(conn, "inherited")
		conn.Close()
	}
	for conns = nil; ; {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		var order string
		if _, _ = fmt.Fscanln(conn, &order); order == "keep" {
			conns = append(conns, conn.(*net.TCPConn))
			continue
		}
		if fmt.Fprint(conn, count, w.History); order == "crash" {
			return errors.New(order)
		}
		w.Leave(nil)
		return w.Bequeath(conns)
	}
}

func options(t *testing.T, state int) (Options, func(order string) net.Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	o := Options{
		Command:   func() *exec.Cmd { return exec.Command(os.Args[0]) },
		Listeners: []*net.TCPListener{listener}, State: state, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	return o, func(order string) net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		fmt.Fprintln(conn, order)
		return conn
	}
}

func TestWorkersInheritStateAndConnections(t *testing.T) {
	o, send := options(t, 10)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- Run(ctx, o) }()
	answer := func(conn net.Conn) string {
		text, err := io.ReadAll(conn)
		require.NoError(t, err)
		return string(text)
	}
	require.Equal(t, "10 {0 0}", answer(send("crash")))
	require.Equal(t, "11 {0 1}", answer(send("crash")))
	var kept []net.Conn
	for range maxRights + 1 {
		kept = append(kept, send("keep"))
	}
	require.Equal(t, "12 {0 2}", answer(send("retire")))
	for _, conn := range kept {
		require.Equal(t, "inherited", answer(conn))
	}
	require.Equal(t, "13 {1 2}", answer(send("retire")))
	stop()
	require.NoError(t, <-ended)
}

func TestAFirstWorkerThatFailsIsTheLast(t *testing.T) {
	o, _ := options(t, -1)
	require.EqualError(t, Run(t.Context(), o), "a negative count")
	o, _ = options(t, 0)
	o.Command = func() *exec.Cmd { return exec.Command("false") }
	require.ErrorContains(t, Run(t.Context(), o), "exit status 1")
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{1: 0, 2: minBackoff, 4: 4 * minBackoff, 1000: maxBackoff} {
		require.Equal(t, want, backoff(failures))
	}
}
