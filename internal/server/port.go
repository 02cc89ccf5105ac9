package server

import (
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// A port is a listening socket and its connections. At the limit, a new connection takes the place of the one that
// has kept the server waiting for longest. So idle and slow ones shut nobody out.
type port struct {
	socket *os.File
	limit  int

	mu     sync.Mutex
	conns  map[*conn]struct{}
	parked []*net.TCPConn
}

func newPort(socket *os.File, limit int) *port {
	return &port{socket: socket, limit: limit, conns: map[*conn]struct{}{}}
}

func (p *port) all() []*conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

func (p *port) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns)
}

func (p *port) add(accepted net.Conn) *conn {
	c := &conn{Conn: accepted, port: p, since: time.Now(), between: true}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[c] = struct{}{}
	return c
}

func (p *port) remove(c *conn, parked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.conns[c]; ok && parked {
		p.parked = append(p.parked, c.Conn.(*net.TCPConn))
	}
	delete(p.conns, c)
}

func (p *port) takeParked() (conns []*net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns, p.parked = p.parked, nil
	return conns
}

// makeRoom is false if the port is full of calls that the server has yet to answer.
func (p *port) makeRoom() bool {
	if p.count() < p.limit {
		return true
	}
	var victim *conn
	var oldest time.Time
	for _, c := range p.all() {
		if since, ok := c.waiting(); ok && (victim == nil || since.Before(oldest)) {
			victim, oldest = c, since
		}
	}
	// A connection that has only just come, or been answered, gets time for its next move.
	if victim == nil || time.Since(oldest) < fairChance {
		return false
	}
	victim.Close()
	return true
}

const (
	fairChance = 100 * time.Millisecond
	// pollInterval is for the rare waits on all of a port's connections.
	pollInterval = 2 * time.Millisecond
)

// A listener accepts on a port until it is closed. The port stays open.
type listener struct {
	net.Listener
	port *port
}

func (p *port) listen() (net.Listener, error) {
	own, err := net.FileListener(p.socket)
	return listener{own, p}, err
}

// Accept gives the parked connections first.
func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.next()
	if err != nil {
		return nil, err
	}
	for !l.port.makeRoom() {
		time.Sleep(pollInterval)
	}
	return l.port.add(accepted), nil
}

func (l listener) next() (net.Conn, error) {
	p := l.port
	p.mu.Lock()
	if len(p.parked) == 0 {
		p.mu.Unlock()
		return l.Listener.Accept()
	}
	defer p.mu.Unlock()
	first := p.parked[0]
	p.parked = p.parked[1:]
	return first, nil
}
