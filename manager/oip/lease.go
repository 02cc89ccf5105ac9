package oip

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"
	"time"

	"github.com/torchmem/torchmem/manager"
)

// MaxEnvelopeBytes limits all of a request but its tensors' elements, since that part grows manyfold when parsed.
const MaxEnvelopeBytes = 256 << 10

// Limits bound what clients can make a server hold. They cover all transports of a [Service] together.
type Limits struct {
	// MaxRequestBytes limits one request, before and after decompression. The default is 64 MiB.
	MaxRequestBytes int
	// MaxInFlightBytes limits the requests that are being read or answered, with their decoded tensors or their
	// responses. The default is 8 times MaxRequestBytes, or 32 MiB if that is more. The least is 4 times.
	MaxInFlightBytes int
	// TransferTimeout is the time that a client has to send a request, and to take the response. The default is
	// 30 s.
	TransferTimeout time.Duration
	// MaxQueue is how many requests may wait for one model's batches, and how many for models that are being
	// registered or rewritten. The default is 1,024.
	MaxQueue int
}

func (l Limits) withDefaults() (Limits, error) {
	l.MaxRequestBytes = cmp.Or(l.MaxRequestBytes, 64<<20)
	l.MaxInFlightBytes = cmp.Or(l.MaxInFlightBytes, max(8*l.MaxRequestBytes, 32<<20))
	l.TransferTimeout = cmp.Or(l.TransferTimeout, 30*time.Second)
	l.MaxQueue = cmp.Or(l.MaxQueue, 1024)
	if l.MaxRequestBytes < 0 || l.TransferTimeout < 0 || l.MaxQueue < 0 || l.MaxInFlightBytes/4 < l.MaxRequestBytes {
		return l, fmt.Errorf("%w: no limit may be negative, and the bytes in flight must be at least 4 times one request's: %+v",
			manager.ErrConfig, l)
	}
	return l, nil
}

// Limits gives the limits in force.
func (s *Service) Limits() Limits { return s.options.Limits }

// A Lease is one request's share of [Limits.MaxInFlightBytes]. It is for transports, and for one goroutine, but
// Keep may come late from another.
type Lease struct {
	service *Service
	bytes   int
	pooled  []*[]byte

	ending   sync.Mutex // held by Keep and Release
	released bool
}

// Lease starts an empty lease. Release it when the request has been answered.
func (s *Service) Lease() *Lease { return &Lease{service: s} }

// Grow takes room for bytes that are about to be allocated, or refuses at once.
//
// A request must leave free 16 times its own size, or a quarter of the whole if that is less. So however many requests
// of one size come, smaller ones still find room.
func (l *Lease) Grow(bytes int) error {
	total, size := l.service.Limits().MaxInFlightBytes, l.bytes+bytes
	room := total - min(16*size, total/4)
	if size > room {
		return fmt.Errorf("%w: decoding it takes %d bytes, and the limit is %d", ErrRequestTooLarge, size, room)
	}
	for bytes > 0 {
		used := l.service.inFlight.Load()
		if int(used)+bytes > room {
			return fmt.Errorf("%w: %d of %d, so there is no room for %d more; try again", ErrBusy, used, total, size)
		}
		if l.service.inFlight.CompareAndSwap(used, used+int64(bytes)) {
			break
		}
	}
	l.bytes = size
	return nil
}

// envelopeGrowth is about how much more than its bytes an envelope of empty tensors takes once it is parsed.
const envelopeGrowth = 64

// Envelope takes room to parse so many bytes that are not tensors' elements.
func (l *Lease) Envelope(bytes int) error {
	if bytes > MaxEnvelopeBytes {
		return fmt.Errorf("%w: apart from tensors' elements, it is past the limit of %d bytes", ErrRequestTooLarge, MaxEnvelopeBytes)
	}
	return l.Grow(envelopeGrowth * bytes)
}

// Keep grows the lease to the size of a response, which is held until the client has taken it. If there is no room the
// response must be dropped, unless it is small or its call wrote state. One of any size is counted as at most half of the
// whole, so that it can be sent when the server is quiet.
func (l *Lease) Keep(response Response, bytes int) error {
	const small = 64 << 10
	l.ending.Lock()
	defer l.ending.Unlock()
	more := min(bytes, l.service.Limits().MaxInFlightBytes/2) - l.bytes
	if more <= small || l.released {
		return nil
	}
	if err := l.Grow(more); err != nil && !response.wroteState {
		return fmt.Errorf("the response was dropped: %w", err)
	}
	return nil
}

// Buffers of 4 KiB to 4 MiB are reused, in powers of two. At a thousand images a second, fresh ones would keep the
// collector and the kernel's page faults busy.
const (
	minPooledBits = 12
	maxPooledBits = 22
)

var pools [maxPooledBits + 1]sync.Pool

// Buffer gives size bytes of any content, which last until the lease is released.
func (l *Lease) Buffer(size int) ([]byte, error) {
	if limit := l.service.Limits().MaxRequestBytes; size > limit {
		return nil, fmt.Errorf("%w: it takes %d bytes, and the limit is %d", ErrRequestTooLarge, size, limit)
	}
	if err := l.Grow(size); err != nil {
		return nil, err
	}
	if size < 1<<minPooledBits || size > 1<<maxPooledBits {
		return make([]byte, size), nil
	}
	class := bits.Len(uint(size - 1))
	buffer, ok := pools[class].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, 1<<class))
	}
	l.pooled = append(l.pooled, buffer)
	return (*buffer)[:size:size], nil
}

// Read reads a request of size bytes, or to its end if size is negative.
func (l *Lease) Read(source io.Reader, size int) ([]byte, error) {
	if size >= 0 {
		data, err := l.Buffer(size)
		if err == nil {
			_, err = io.ReadFull(source, data)
		}
		return data, err
	}
	limit := l.service.Limits().MaxRequestBytes
	var data []byte
	for {
		if len(data) == cap(data) {
			if size = max(2*len(data), 1<<minPooledBits); size >= limit {
				size = limit + 1
			}
			if err := l.Grow(size - len(data)); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := source.Read(data[len(data):cap(data)])
		switch data = data[:len(data)+n]; {
		case len(data) > limit:
			return nil, fmt.Errorf("%w: it runs past the limit of %d bytes", ErrRequestTooLarge, limit)
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		}
	}
}

// Release gives the room back. Buffers are reused only if the request succeeded, because libtorch may still be reading
// the inputs of a call that was abandoned.
func (l *Lease) Release(succeeded bool) {
	l.ending.Lock()
	defer l.ending.Unlock()
	l.service.inFlight.Add(-int64(l.bytes))
	if succeeded {
		for _, buffer := range l.pooled {
			pools[bits.Len(uint(len(*buffer)-1))].Put(buffer)
		}
	}
	l.bytes, l.pooled, l.released = 0, nil, true
}
