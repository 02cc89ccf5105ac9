package torchbind

import (
	"fmt"
	"log/slog"
	"runtime"
	"sync"
)

// A lifetime lets Close wait for those who are using a foreign object, and turns later uses into errors.
type lifetime struct {
	what  string
	leak  runtime.Cleanup
	users sync.WaitGroup
	once  sync.Once

	mu     sync.Mutex
	closed bool
}

func newLifetime(what string) *lifetime {
	l := &lifetime{what: what}
	var stack [8]uintptr
	callers := stack[:runtime.Callers(3, stack[:])]
	l.leak = runtime.AddCleanup(l, func(callers []uintptr) {
		var created []string
		for frames, more := runtime.CallersFrames(callers), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			created = append(created, fmt.Sprintf("%s:%d", frame.File, frame.Line))
		}
		slog.Warn("torchbind: collected without Close; its memory is lost", "what", what, "created", created)
	}, callers)
	return l
}

// use must be followed by done, unless it fails. A nil lifetime belongs to a zero value, which counts as closed.
func (l *lifetime) use() error {
	if l == nil {
		return ErrClosed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return fmt.Errorf("%s: %w", l.what, ErrClosed)
	}
	l.users.Add(1)
	return nil
}

func (l *lifetime) done() { l.users.Done() }

// close calls free once, after the last user is done.
func (l *lifetime) close(free func() error) (err error) {
	if l == nil {
		return nil
	}
	l.once.Do(func() {
		l.mu.Lock()
		l.closed = true
		l.mu.Unlock()
		l.users.Wait()
		l.leak.Stop()
		err = free()
	})
	return err
}

// uses holds several lifetimes at once.
type uses []*lifetime

func (u *uses) add(l *lifetime) error {
	err := l.use()
	if err == nil {
		*u = append(*u, l)
	}
	return err
}

func (u *uses) done() {
	for _, l := range *u {
		l.done()
	}
}
