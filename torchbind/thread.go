package torchbind

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A thread runs jobs, one at a time, on an operating system thread of its own, which ends with it.
//
// Handing a job to a locked goroutine through channels, and the answer back, wakes the Go scheduler four times and
// costs about 100 microseconds: more than a small model's call. So both sides poll briefly and then sleep on a futex.
type thread struct {
	job           func() // nil ends the thread
	posted, ended signal
	count         uint32        // of jobs started
	took          time.Duration // by the last job, which is the best guess at the next
}

func startThread() *thread {
	t := &thread{}
	go func() {
		runtime.LockOSThread() // never unlocked, so that libtorch's thread-local state dies with the thread
		for n := uint32(1); ; n++ {
			t.posted.await(context.Background(), n, wakeCost)
			job := t.job
			if job == nil {
				return
			}
			t.job = nil
			job()
			t.ended.raise(n)
		}
	}()
	return t
}

// start must not be called again until wait has returned true.
func (t *thread) start(job func()) {
	t.job = job
	t.count++
	t.posted.raise(t.count)
}

// wait reports whether the job ended before ctx did.
func (t *thread) wait(ctx context.Context) bool {
	pollFor := wakeCost
	if t.took < shortJob {
		pollFor += 2 * t.took
	}
	start := time.Now()
	ended := t.ended.await(ctx, t.count, pollFor)
	t.took = time.Since(start)
	return ended
}

func (t *thread) do(job func()) {
	t.start(job)
	t.wait(context.Background())
}

func (t *thread) stop() { t.start(nil) }

const (
	// wakeCost is about what it costs to sleep and be woken, so polling for so long at most doubles the price of a wait.
	wakeCost = 100 * time.Microsecond
	// shortJob is the longest job to which a sleep would add 5%. Such jobs are polled for to their end.
	shortJob = 20 * wakeCost
)

// canPoll is false if a polling goroutine would keep the other side from running.
var canPoll = runtime.GOMAXPROCS(0) > 1

// Operations of futex(2), private to the process.
const (
	futexWait = 128
	futexWake = 129
)

// A signal is a number that one goroutine waits for.
type signal struct {
	value, sleeping atomic.Uint32
	wakes           atomic.Uint32 // the futex
}

func (s *signal) raise(value uint32) {
	s.value.Store(value)
	if s.sleeping.Load() != 0 {
		s.wake()
	}
}

func (s *signal) wake() {
	s.wakes.Add(1)
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.wakes)), futexWake, math.MaxInt32)
}

func (s *signal) await(ctx context.Context, value uint32, pollFor time.Duration) bool {
	for start := time.Now(); canPoll && time.Since(start) < pollFor; {
		for range 64 {
			if s.value.Load() == value {
				return true
			}
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // an operator's threads may want this core
	}
	defer context.AfterFunc(ctx, s.wake)()
	s.sleeping.Store(1)
	defer s.sleeping.Store(0)
	for {
		// A wake between this load and the system call changes the word, and the call then returns at once.
		wakes := s.wakes.Load()
		if s.value.Load() == value {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.wakes)), futexWait, uintptr(wakes), 0, 0, 0)
	}
}
