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
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
)

// Note [Reading again]. Without AVX-512, a CRC takes nearly as long as copying
// the bytes, and XXH3 a quarter of that. So the second read of a piece takes its
// 64-bit digest as well as its CRC. Once that CRC has passed, later reads need
// only give the same digest. The first read, often the only one, pays nothing.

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

// A Plan reads the same records again and again. It is for one goroutine at a time.
type Plan struct {
	archive *Archive
	pieces  []piece
	tasks   [][]piece
	sound   bool // the pieces' CRCs are those of a read that passed
}

// Plan prepares to read records. Their placements must not overlap.
func (a *Archive) Plan(placements []Placement) *Plan {
	pieces := cut(placements)
	return &Plan{archive: a, pieces: pieces, tasks: group(pieces)}
}

// Read puts each record in dst at its placement, and checks it against its CRC.
// The bytes between placements are left alone. After an error, the placed bytes
// are undefined. Nothing is written once Read has returned.
//
// The first kept bytes of dst are as the last Read left them, so most of them
// are not read again. A record that is read only in part is still checked
// whole, with the sums that its other pieces had then.
func (p *Plan) Read(ctx context.Context, dst []byte, kept int64) error {
	for _, piece := range p.pieces {
		if piece.At < 0 || piece.Record.Size > int64(len(dst))-piece.At {
			return fmt.Errorf("%s: record %s, %d bytes placed at %d, does not fit a destination of %d bytes",
				p.archive.path, piece.Record.Name, piece.Record.Size, piece.At, len(dst))
		}
	}
	tasks := p.tasks
	if p.sound && kept > 0 {
		tasks = slices.DeleteFunc(slices.Clone(tasks), func(task []piece) bool {
			return !slices.ContainsFunc(task, func(x piece) bool { return x.At+x.start+x.size > kept })
		})
	}
	err := p.transfer(ctx, tasks, dst, nil)
	if err == nil && p.sound {
		for _, task := range tasks {
			task[0].digested = len(task) == 1
		}
	}
	p.sound = err == nil
	return err
}

// Stream is like [Plan.Read] for a destination that Go cannot address, and
// uses at most 32 MiB of buffers. It calls sink from several goroutines, in no
// order, with non-empty chunks of up to 2 MiB that are valid only during the
// call. CRCs are checked last, so trust no chunk unless Stream returns nil.
// An error from sink stops the stream and is returned.
func (a *Archive) Stream(ctx context.Context, placements []Placement, sink func(at int64, chunk []byte) error) error {
	p := a.Plan(placements)
	return p.transfer(ctx, p.tasks, nil, sink)
}

// Verify checks the records' CRCs.
func (a *Archive) Verify(ctx context.Context, records []Record) error {
	placements := make([]Placement, len(records))
	for i, r := range records {
		placements[i].Record = r
	}
	return a.Stream(ctx, placements, nil)
}

// transfer reads records into dst, through sink, or with neither to nowhere.
func (p *Plan) transfer(ctx context.Context, tasks [][]piece, dst []byte, sink func(int64, []byte) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	workers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), maxWorkers, len(tasks)) {
		workers.Go(func() error {
			w := worker{archive: p.archive, dst: dst, sink: sink, again: p.sound}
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
	return p.archive.checkSums(p.pieces)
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
	again   bool // the plan's last read passed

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
	var (
		crc    uint32
		digest uint64
	)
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
			if !p.digested {
				crc = crc32.Update(crc, crc32.IEEETable, step)
			}
			if p.digested || w.again {
				digest = xxh3.HashSeed(step, digest)
			}
		}
		if err := w.emit(at, chunk); err != nil {
			return err
		}
	}
	if !p.digested {
		p.crc, p.digest = crc, digest
	} else if digest != p.digest {
		return w.failed(p, errors.New("its bytes are not those that passed its CRC before"))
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
