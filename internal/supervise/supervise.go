// Package supervise keeps one worker process serving a set of listening sockets.
//
// The parent, in [Run], holds the sockets and accepts nothing, so connections wait in the kernel while one worker gives
// way to the next. A worker calls [Join], prepares, and waits for its turn, which comes only when the one before it has
// ended. It inherits the state that was last saved, and any connections that were left for it.
package supervise

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Options describe the workers.
type Options struct {
	// Command gives a new command that calls [Join].
	Command func() *exec.Cmd
	// Listeners are closed by Run.
	Listeners []*net.TCPListener
	// State is what the first worker inherits. It marshals as JSON.
	State any
	// StopTimeout is how long a worker may take to stop.
	StopTimeout time.Duration
	Logger      *slog.Logger
}

const (
	// exitTimeout is how long a worker that has done its work may take to end, before it is killed.
	exitTimeout = 5 * time.Second
	// A worker that fails within steadyAfter of its turn is taken to be in a crash loop.
	steadyAfter = 30 * time.Second
	minBackoff  = 100 * time.Millisecond
	maxBackoff  = 5 * time.Second
)

// backoff is the pause after so many failures in a row. The first has none.
func backoff(failures int) time.Duration {
	if failures < 2 {
		return 0
	}
	return min(minBackoff<<min(failures-2, 16), maxBackoff)
}

type supervisor struct {
	Options
	mailbox, sockets []*os.File
	turn             turn
	served           bool   // by any worker
	next             *child // started, and waiting for its turn
}

// Run starts workers, one after another, until ctx ends and the last has stopped. If the first fails before it serves,
// Run returns its error and starts no other.
func Run(ctx context.Context, options Options) (err error) {
	// The kernel sends a child's Pdeathsig when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s := &supervisor{Options: options}
	defer s.close()
	if err := s.open(); err != nil {
		return err
	}
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		err := s.runWorker(ctx)
		switch {
		case ctx.Err() != nil && !s.served:
			return nil
		case ctx.Err() != nil || !s.served:
			return err
		case err == nil:
			s.turn.Retired++
			failures = 0
			continue
		case time.Since(began) > steadyAfter:
			failures = 0
		}
		s.turn.Failed++
		failures++
		s.Logger.Error("the worker failed; starting another", "error", err, "after", backoff(failures).String())
		select {
		case <-time.After(backoff(failures)):
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *supervisor) open() (err error) {
	for _, listener := range s.Listeners {
		file, dupErr := duplicate(listener)
		s.sockets, err = append(s.sockets, file), errors.Join(err, dupErr, listener.Close())
	}
	if err != nil {
		return err
	}
	if s.turn.State, err = json.Marshal(s.State); err != nil {
		return err
	}
	s.mailbox, err = socketPair(unix.SOCK_SEQPACKET)
	return err
}

func (s *supervisor) close() {
	closeAll(slices.Concat(s.sockets, s.mailbox))
	if s.next != nil {
		_ = s.next.Process.Kill()
		_ = s.next.wait()
	}
}

// runWorker gives a worker its turn, and returns when its process has ended.
func (s *supervisor) runWorker(ctx context.Context) (failure error) {
	worker := s.next
	if s.next = nil; worker == nil {
		if worker, failure = s.start(); failure != nil {
			return failure
		}
	}
	_ = json.NewEncoder(worker.control).Encode(s.turn) // if it has died, its reports end
	var overdue <-chan time.Time
	for stop := ctx.Done(); ; {
		select {
		case <-stop:
			closeAll(s.sockets) // so that the ports close when the worker closes its own
			_ = worker.control.CloseWrite()
			stop, overdue = nil, time.After(s.StopTimeout+exitTimeout)
		case <-overdue:
			_ = worker.Process.Kill()
		case r, open := <-worker.reports:
			if !open {
				return cmp.Or(failure, worker.wait())
			}
			if s.served = s.served || r.Serving; r.State != nil {
				s.turn.State = r.State
			}
			if r.Failure != "" {
				failure = errors.New(r.Failure)
			}
			if r.Leaving && s.served && s.next == nil && ctx.Err() == nil {
				s.next, _ = s.start() // which is tried again at its turn
				overdue = time.After(exitTimeout)
			}
		}
	}
}

// A child is a worker's process.
type child struct {
	*exec.Cmd
	control *net.UnixConn
	reports chan report // closed when the process has ended
	exit    error       // set before that
}

func (s *supervisor) start() (*child, error) {
	ends, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer closeAll(ends)
	control, err := net.FileConn(ends[0])
	if err != nil {
		return nil, err
	}
	c := &child{Cmd: s.Command(), control: control.(*net.UnixConn), reports: make(chan report)}
	c.Env = append(c.Environ(), fmt.Sprintf("%s=%d", socketsVariable, len(s.sockets)))
	c.ExtraFiles = slices.Concat(ends[1:], s.mailbox, s.sockets)
	c.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := c.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting a worker: %w", err), control.Close())
	}
	go func() {
		defer close(c.reports)
		defer control.Close()
		for decoder := json.NewDecoder(control); ; {
			var r report
			if decoder.Decode(&r) != nil {
				break
			}
			c.reports <- r
		}
		if err := c.Wait(); err != nil {
			c.exit = fmt.Errorf("worker %d: %w", c.Process.Pid, err)
		}
	}()
	return c, nil
}

func (c *child) wait() error {
	for range c.reports {
	}
	return c.exit
}
