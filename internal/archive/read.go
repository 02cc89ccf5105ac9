package archive

import (
	"bufio"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// maxWorkers is enough to saturate memory bandwidth from the page cache.
	maxWorkers = 16
	// stepSize fits in a core's L2 cache, so the CRC never goes back to memory.
	stepSize = 256 << 10
	// chunkSize is each worker's buffer, and so the most that a sink gets at once.
	chunkSize = 2 << 20
)

var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A Placement asks for a record's bytes at offset At of a destination.
type Placement struct {
	Record Record
	At     int64
}

// Read puts each record in dst at its placement, and checks its CRC. Placements
// must not overlap; the bytes between them are left alone. After an error,
// the placed bytes are undefined. Nothing is written once Read has returned.
func (a *Archive) Read(ctx context.Context, placements []Placement, dst []byte) error {
	for _, p := range placements {
		if p.At < 0 || p.Record.Size > int64(len(dst))-p.At {
			return fmt.Errorf("%s: record %s, %d bytes placed at %d, does not fit a destination of %d bytes",
				a.path, p.Record.Name, p.Record.Size, p.At, len(dst))
		}
	}
	return a.transfer(ctx, placements, dst, nil)
}

// Stream is like [Archive.Read] for a destination that Go cannot address, and
// uses at most 32 MiB of buffers. It calls sink from several goroutines, in no
// order, with non-empty chunks of up to 2 MiB that are valid only during the
// call. CRCs are checked last, so trust no chunk unless Stream returns nil.
// An error from sink stops the stream and is returned.
func (a *Archive) Stream(ctx context.Context, placements []Placement, sink func(at int64, chunk []byte) error) error {
	return a.transfer(ctx, placements, nil, sink)
}

// Verify checks the records' CRCs.
func (a *Archive) Verify(ctx context.Context, records []Record) error {
	placements := make([]Placement, len(records))
	for i, r := range records {
		placements[i].Record = r
	}
	return a.transfer(ctx, placements, nil, nil)
}

// transfer reads records into dst, through sink, or with neither to nowhere.
func (a *Archive) transfer(ctx context.Context, placements []Placement, dst []byte, sink func(int64, []byte) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	pieces := cut(placements)
	tasks := group(pieces)
	workers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), maxWorkers, len(tasks)) {
		workers.Go(func() error {
			w := worker{archive: a, dst: dst, sink: sink}
			defer w.release()
			for i := taken.Add(1); i <= int64(len(tasks)); i = taken.Add(1) {
				if err := w.do(ctx, tasks[i-1]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return a.checkSums(pieces)
}

func (a *Archive) checkSums(pieces []piece) error {
	var crc uint32
	for _, p := range pieces {
		crc = combineCRC(crc, p.crc, p.size)
		if p.start+p.size < p.Record.Size {
			continue
		}
		if crc != p.Record.CRC {
			return a.damaged(p.Record.Name, fmt.Errorf("its CRC is %08x, but it was saved with %08x", crc, p.Record.CRC))
		}
		crc = 0
	}
	return nil
}

// A worker is one goroutine of a transfer. It makes its buffers on first use.
type worker struct {
	archive *Archive
	dst     []byte
	sink    func(at int64, chunk []byte) error

	chunk    *[chunkSize]byte
	packed   *bufio.Reader
	inflater io.Reader
}

func (w *worker) do(ctx context.Context, task []piece) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(task) > 1 {
		return w.readRun(task)
	}
	return w.readPiece(ctx, &task[0])
}

// readRun fetches neighbouring small records with one system call.
func (w *worker) readRun(run []piece) error {
	base, buffer := run[0].Record.Offset, w.buffer(span(run))
	n, err := w.archive.file.ReadAt(buffer, base)
	for i := range run {
		p := &run[i]
		from := p.Record.Offset - base
		if from+p.size > int64(n) {
			return w.failed(p, err)
		}
		content := buffer[from : from+p.size : from+p.size]
		p.crc = crc32.ChecksumIEEE(content)
		if w.dst != nil {
			copy(w.dst[p.At:], content)
		} else if err := w.emit(p.At, content); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) readPiece(ctx context.Context, p *piece) error {
	source, err := w.open(p)
	if err != nil {
		return w.failed(p, err)
	}
	for at, end := p.At+p.start, p.At+p.start+p.size; at < end; at += chunkSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		var chunk []byte
		if size := min(end-at, chunkSize); w.dst != nil {
			chunk = w.dst[at : at+size]
		} else {
			chunk = w.buffer(size)
		}
		for from := 0; from < len(chunk); from += stepSize {
			step := chunk[from:min(from+stepSize, len(chunk))]
			if _, err := io.ReadFull(source, step); err != nil {
				return w.failed(p, err)
			}
			p.crc = crc32.Update(p.crc, crc32.IEEETable, step)
		}
		if err := w.emit(at, chunk); err != nil {
			return err
		}
	}
	return nil
}

// open returns a reader of p's uncompressed bytes, valid until the next call.
func (w *worker) open(p *piece) (io.Reader, error) {
	if p.Record.Stored {
		return io.NewSectionReader(w.archive.file, p.Record.Offset+p.start, p.size), nil
	}
	if w.inflater == nil {
		w.packed = bufio.NewReaderSize(nil, 64<<10)
		w.inflater = flate.NewReader(w.packed)
	}
	w.packed.Reset(io.NewSectionReader(w.archive.file, p.Record.Offset, p.Record.Packed))
	return w.inflater, w.inflater.(flate.Resetter).Reset(w.packed, nil)
}

func (w *worker) emit(at int64, chunk []byte) error {
	if w.sink == nil {
		return nil
	}
	return w.sink(at, chunk)
}

func (w *worker) failed(p *piece, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it ends early")
	}
	return w.archive.damaged(p.Record.Name, err)
}

func (w *worker) buffer(size int64) []byte {
	if w.chunk == nil {
		w.chunk = chunkPool.Get().(*[chunkSize]byte)
	}
	return w.chunk[:size]
}

func (w *worker) release() {
	if w.chunk != nil {
		chunkPool.Put(w.chunk)
	}
}
