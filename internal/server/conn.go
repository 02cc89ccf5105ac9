package server

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc/peer"
)

// A conn is a connection that knows whether it can be spared.
type conn struct {
	net.Conn
	port *port

	mu      sync.Mutex
	since   time.Time // when it came, or a call on it last began or ended; bytes that trickle in do not count
	calls   int       // that have arrived whole, and have not been answered
	writing bool
	taken   bool // its server has begun to read it

	// See Note [Parking].
	between, unanswered, interrupted, parked bool
}

// Note [Parking]
//
// A server that closes an idle HTTP/1 connection fails the request that is just on its way. So a worker that leaves
// parks the connection instead, and the next one reads that request. It can do so only between requests, and only if
// no byte has been read since the last response. park interrupts net/http's read with a deadline. If bytes won that
// race, the request is served here. If not, net/http is told that the client left, and its Close keeps the socket open.

type connKey struct{}

// connOf gives the connection that a call came on, or nil.
func connOf(ctx context.Context) *conn {
	if c, ok := ctx.Value(connKey{}).(*conn); ok {
		return c
	}
	if p, ok := peer.FromContext(ctx); ok {
		if address, ok := p.Addr.(peerAddress); ok {
			return address.conn
		}
	}
	return nil
}

// A peerAddress leads from a gRPC call back to its connection.
type peerAddress struct {
	net.Addr
	conn *conn
}

func (c *conn) RemoteAddr() net.Addr { return peerAddress{c.Conn.RemoteAddr(), c} }

func (c *conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// work keeps the connection from being closed to make room, until done is called. c may be nil.
func (c *conn) work() (done func()) {
	if c == nil {
		return func() {}
	}
	c.update(func() { c.calls, c.since = c.calls+1, time.Now() })
	return func() { c.update(func() { c.calls, c.since = c.calls-1, time.Now() }) }
}

// waiting reports whether the next move is the client's, and since when it has been.
func (c *conn) waiting() (since time.Time, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.since, c.calls == 0 || c.writing
}

// setBetween says that an HTTP request has ended, or that the next has begun.
func (c *conn) setBetween(between bool) {
	c.update(func() { c.between, c.interrupted, c.since = between, false, time.Now() })
}

func (c *conn) Read(into []byte) (int, error) {
	c.update(func() { c.taken = true })
	n, err := c.Conn.Read(into)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unanswered = c.unanswered || n > 0; c.interrupted {
		if c.interrupted = false; errors.Is(err, os.ErrDeadlineExceeded) {
			c.parked = true
			return 0, io.EOF
		}
		_ = c.SetReadDeadline(time.Now().Add(headerTimeout))
	}
	return n, err
}

func (c *conn) Write(data []byte) (int, error) {
	c.update(func() {
		if c.unanswered, c.writing = false, true; c.calls > 0 {
			c.since = time.Now()
		}
	})
	defer c.update(func() { c.writing = false })
	return c.Conn.Write(data)
}

// CloseWrite lets net/http end a refusal so that the client can still read it.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *conn) park() {
	c.update(func() {
		if c.between && !c.unanswered && !c.parked {
			c.interrupted = true
			_ = c.SetReadDeadline(time.Unix(1, 0))
		}
	})
}

// quietEnough is how long a connection that cannot be parked must have been idle to be closed. A busy client's next
// request comes sooner, and is told to be its last.
const quietEnough = 500 * time.Millisecond

func (c *conn) closeIfQuiet() {
	var quiet bool
	if c.update(func() { quiet = c.between && time.Since(c.since) > quietEnough }); quiet {
		c.Close()
	}
}

func (c *conn) Close() error {
	var parked bool
	c.update(func() { parked = c.parked })
	if c.port.remove(c, parked); parked {
		return nil
	}
	return c.Conn.Close()
}
