package supervise

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// socketsVariable marks a worker, and counts its listening sockets. Its descriptors, from 3, are the control socket,
// the two ends of the mailbox, and those.
const socketsVariable = "TORCHMEM_WORKER_SOCKETS"

// A turn is the parent's one message. The end of its stream then tells the worker to stop. A signal would not do: a
// terminal or systemd sends one to both processes, and a second means to stop at once.
type turn struct {
	State json.RawMessage
	History
}

// A History counts the workers that came before.
type History struct{ Retired, Failed int }

// A report is a worker's message.
type report struct {
	State   json.RawMessage `json:",omitempty"`
	Serving bool            `json:",omitempty"`
	Leaving bool            `json:",omitempty"`
	Failure string          `json:",omitempty"`
}

// A Worker is a worker's link to its parent.
type Worker struct {
	// Sockets are [Options.Listeners], for [net.FileListener].
	Sockets []*os.File
	// History is set by Await.
	History History

	inbox, outbox *os.File
	turn          chan turn

	mu      sync.Mutex // guards writes to control
	control *os.File
}

// IsWorker reports whether [Run] started this process.
func IsWorker() bool { return os.Getenv(socketsVariable) != "" }

// Join links a worker to its parent. The context ends when the worker should stop.
func Join(ctx context.Context) (context.Context, *Worker, error) {
	count, err := strconv.ParseUint(os.Getenv(socketsVariable), 10, 8)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not for users to set: %w", socketsVariable, err)
	}
	files := make([]*os.File, 3+count)
	for i := range files {
		syscall.CloseOnExec(3 + i)
		files[i] = os.NewFile(uintptr(3+i), "inherited socket")
	}
	w := &Worker{control: files[0], inbox: files[1], outbox: files[2], Sockets: files[3:], turn: make(chan turn, 1)}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		var t turn
		if json.NewDecoder(w.control).Decode(&t) == nil {
			w.turn <- t
			_, _ = io.Copy(io.Discard, w.control)
		}
	}()
	return ctx, w, nil
}

// Await waits until the worker before has ended. It fills in the state, and gives the connections that were left.
func (w *Worker) Await(ctx context.Context, state any) ([]*net.TCPConn, error) {
	select {
	case t := <-w.turn:
		w.History = t.History
		return collect(w.inbox), json.Unmarshal(t.State, state)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Serving says that the start has succeeded.
func (w *Worker) Serving() { w.send(report{Serving: true}) }

// Save replaces the state. Once it has returned, the next worker gets that state however this one ends.
func (w *Worker) Save(state any) error {
	text, err := json.Marshal(state)
	if err == nil {
		w.send(report{State: text})
	}
	return err
}

// Leave says that the process is about to end, and why if it has failed. The next worker starts to prepare.
func (w *Worker) Leave(failure error) {
	r := report{Leaving: true}
	if failure != nil {
		r.Failure = failure.Error()
	}
	w.send(r)
}

// Bequeath leaves open connections to the next worker.
func (w *Worker) Bequeath(conns []*net.TCPConn) error { return post(w.outbox, conns) }

// send can fail only if the parent has died, and then the kernel kills this process.
func (w *Worker) send(r report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = json.NewEncoder(w.control).Encode(r)
}
