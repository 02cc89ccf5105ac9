package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/rpc"
)

const (
	// headerTimeout covers a handshake, or a request's headers.
	headerTimeout = 10 * time.Second
	// keepAlive is longer than proxies keep their idle connections, so that they are the ones to close.
	keepAlive      = 15 * time.Minute
	maxHeaderBytes = 32 << 10
)

// A front serves both ports. It can be brought to rest without failing a request, and opened again.
type front struct {
	service  *oip.Service
	access   Access
	tls      *tls.Config
	web, rpc *port
	http     *http.Server
	resting  atomic.Bool
	broken   chan error // gets the error of a port that cannot accept

	// These belong to the last call of open.
	grpc      *grpc.Server
	listeners []net.Listener
	accepting *sync.WaitGroup

	// leaving counts gRPC servers that have told their clients to go, and still have connections.
	leaving atomic.Int32
}

func newFront(service *oip.Service, routes http.Handler, access Access, web, rpc *port, logger *slog.Logger) (_ *front, err error) {
	f := &front{service: service, access: access, web: web, rpc: rpc, broken: make(chan error, 2)}
	ours := func(c net.Conn) *conn { return c.RemoteAddr().(peerAddress).conn } // from under any TLS
	f.http = &http.Server{
		Handler:           f.track(access.guard(routes)),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: keepAlive, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, ours(c))
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateIdle {
				ours(c).setBetween(true)
			}
		},
		DisableGeneralOptionsHandler: true, // which would read a body with no deadline
	}
	f.tls, err = access.tlsConfig()
	return f, err
}

// track tells a request's connection how far it has got, and gives it deadlines. Package rest moves them for its calls.
func (f *front) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, deadline := connOf(r.Context()), time.Now().Add(f.service.Limits().TransferTimeout)
		c.setBetween(false)
		if f.resting.Load() {
			w.Header().Set("Connection", "close")
		}
		_ = c.SetWriteDeadline(deadline)
		if r.ContentLength == 0 {
			_ = c.SetReadDeadline(time.Time{})
			defer c.work()()
		} else {
			_ = c.SetReadDeadline(deadline)
			tracked := &body{ReadCloser: r.Body, conn: c}
			defer tracked.answered()
			r = r.WithContext(r.Context()) // a copy, since net/http looks at the type of its own Body
			r.Body = tracked
		}
		next.ServeHTTP(w, r)
	})
}

// A body puts its connection to work when it has all arrived.
type body struct {
	io.ReadCloser
	conn *conn
	done func()
}

func (b *body) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if errors.Is(err, io.EOF) && b.done == nil {
		b.done = b.conn.work()
	}
	return n, err
}

func (b *body) answered() {
	if b.done != nil {
		b.done()
	}
}

func (f *front) newGRPC() *grpc.Server {
	options := append(rpc.ServerOptions(f.service), grpc.InTapHandle(f.access.tap), grpc.ConnectionTimeout(headerTimeout),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, call grpc.UnaryHandler) (any, error) {
			defer connOf(ctx).work()()
			return call(ctx, request)
		}))
	if f.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(f.tls)))
	}
	server := grpc.NewServer(options...)
	rpc.Register(server, f.service)
	return server
}

// open starts to accept connections. HTTP is always HTTP/1, with one call to a connection.
func (f *front) open() error {
	web, webErr := f.web.listen()
	rpc, rpcErr := f.rpc.listen()
	if err := errors.Join(webErr, rpcErr); err != nil {
		return err
	}
	if f.tls != nil {
		web = tls.NewListener(web, f.tls)
	}
	f.resting.Store(false)
	f.grpc, f.listeners, f.accepting = f.newGRPC(), []net.Listener{web, rpc}, &sync.WaitGroup{}
	for i, serve := range []func(net.Listener) error{f.http.Serve, f.grpc.Serve} {
		listener := f.listeners[i]
		f.accepting.Go(func() {
			if err := serve(listener); !errors.Is(err, net.ErrClosed) {
				f.broken <- err
			}
		})
	}
	return nil
}

// rest stops accepting, and reports whether all connections ended in time. Their calls are answered either way. gRPC
// clients are told to reconnect. Idle HTTP connections are parked if that is wanted, and they have no TLS state.
func (f *front) rest(timeout time.Duration, park bool) bool {
	f.resting.Store(true)
	for _, listener := range f.listeners {
		listener.Close()
	}
	f.leaving.Add(1)
	go func(server *grpc.Server, accepting *sync.WaitGroup) {
		defer f.leaving.Add(-1)
		// GracefulStop would drop a connection that has been accepted and not yet read, with the call that waits on it.
		for accepting.Wait(); slices.ContainsFunc(f.rpc.all(), untaken); {
			time.Sleep(pollInterval)
		}
		server.GracefulStop()
	}(f.grpc, f.accepting)

	for deadline := time.Now().Add(timeout); f.leaving.Load() > 0 || f.web.count() > 0; time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
		for _, c := range f.web.all() {
			if park && f.tls == nil {
				c.park()
			} else {
				c.closeIfQuiet()
			}
		}
	}
	return true
}

func untaken(c *conn) (untaken bool) {
	c.update(func() { untaken = !c.taken })
	return untaken
}
