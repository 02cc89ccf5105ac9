package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"unsafe"
)

// A Lane runs one call at a time. It is a thread and, on a GPU, a stream and a pinned staging buffer.
type Lane struct {
	life    *lifetime
	device  *Device
	turn    chan struct{} // holds a token while the lane is in use
	side    sync.Locker   // of capturing, that the token's holder has; nil for a replay
	thread  *thread
	handle  *C.tm_lane
	staging *hostMemory
}

// NewLane starts a lane. On a GPU, only calls whose arguments and results fit in stagingBytes can become graphs.
func (d *Device) NewLane(stagingBytes int64) (*Lane, error) {
	l := &Lane{device: d, turn: make(chan struct{}, 1), staging: &hostMemory{}}
	var err error
	if d.IsCUDA() && stagingBytes > 0 {
		if l.staging, err = newPinnedMemory(d, stagingBytes); err != nil {
			return nil, err
		}
	}
	l.thread = startThread()
	var handle *C.tm_lane
	l.thread.do(func() {
		staging := l.staging.bytes
		err = check(C.tm_lane_open(d.index, unsafe.Pointer(unsafe.SliceData(staging)), C.int64_t(len(staging)), &handle))
	})
	if err != nil {
		l.thread.stop()
		return nil, errors.Join(err, l.staging.free())
	}
	l.handle, l.life = handle, newLifetime("lane")
	return l, nil
}

// Close ends the thread and frees the staging buffer.
func (l *Lane) Close() error {
	return l.life.close(func() (err error) {
		l.thread.do(func() { err = check(C.tm_lane_close(l.handle)) })
		l.thread.stop()
		return errors.Join(err, l.staging.free())
	})
}

// enter takes the lane, and adds it to held. leave undoes all but that. On a GPU it locks side, if that is not nil.
func (l *Lane) enter(ctx context.Context, held *uses, side sync.Locker) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := held.add(l.life); err != nil {
		return err
	}
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.device.IsCUDA() {
		cudaBusy.RLock()
		if l.side = side; side != nil {
			side.Lock()
		}
	}
	return nil
}

func (l *Lane) leave() {
	if l.device.IsCUDA() {
		if l.side != nil {
			l.side.Unlock()
		}
		cudaBusy.RUnlock()
	}
	<-l.turn
}

// A job is work for a lane's thread.
type job struct {
	arguments *Arguments
	captures  bool
	held      uses // released when the job has ended
	// run may call release once it has no more need of the caller's tensors. Its result may be nil.
	run func(*job) (*C.tm_result, error)
	// ended, if set, is called once, when the job has ended or will never start. That can be after the caller has left.
	ended func(error)

	values *C.tm_values
	staged int64 // bytes of the staging buffer that the arguments fill, or -1
	pins   runtime.Pinner
	// reading is locked while the shim may read the caller's memory.
	reading  sync.Mutex
	released bool
	result   any
	err      error
}

func (j *job) release() {
	if !j.released {
		j.released = true
		j.reading.Unlock()
	}
}

func (j *job) end(err error) {
	j.pins.Unpin()
	j.held.done()
	if j.ended != nil {
		j.ended(err)
	}
}

// run does a job. If ctx ends first it returns, and the job runs on to its end.
func (l *Lane) run(ctx context.Context, j *job) (any, error) {
	side := capturing.RLocker()
	if j.captures {
		side = &capturing
	}
	if err := l.enter(ctx, &j.held, side); err != nil {
		j.end(err)
		return nil, err
	}
	var staging []byte
	if j.staged = j.arguments.stagedSize(); j.staged < int64(len(l.staging.bytes)) {
		staging = l.staging.bytes
	} else {
		j.staged = -1
	}
	values, err := j.arguments.lend(&j.pins, &j.held, staging)
	if err != nil {
		l.leave()
		j.end(err)
		return nil, err
	}
	j.values = &values
	j.reading.Lock()
	l.thread.start(func() {
		defer j.release()
		var result *C.tm_result
		if result, j.err = j.run(j); result != nil {
			j.result, j.err = l.device.takeResult(result)
		}
	})
	if l.thread.wait(ctx) {
		l.leave()
		j.end(j.err)
		return j.result, j.err
	}
	j.reading.Lock()
	go func() {
		l.thread.wait(context.Background())
		CloseAll(j.result)
		l.leave()
		j.end(j.err)
	}()
	return nil, ctx.Err()
}
