package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/torchmem/torchmem/internal/archive"
)

// A program is a parsed model: what Model and PagedModel have in common.
type program struct {
	life    *lifetime
	device  *Device
	handle  *C.tm_model
	info    Info
	listing *listing // nil until the load has succeeded
}

// A part is one storage of a freshly parsed model.
type part struct {
	data   []byte          // the shim's buffer
	offset int64           // in the paged range, or -1
	unread *archive.Record // nil if data is filled
}

// layout says where a freshly parsed model's weights are.
type layout struct {
	parts       []part
	rangeBytes  int64
	tableBytes  int64 // at the start of the range
	opaqueBytes int64 // estimated from the file
}

// parse loads the code to the host. All that it reads is CRC-checked.
func (d *Device) parse(ctx context.Context, file *File, paged bool) (*program, layout, error) {
	a := file.archive
	if err := cmp.Or(ctx.Err(), a.Unchanged(), a.Verify(ctx, file.eager)); err != nil {
		return nil, layout{}, err
	}
	records := make([]C.tm_record, len(file.deferred))
	for i, record := range file.deferred {
		records[i] = C.tm_record{C.int64_t(record.Offset), C.int64_t(record.Size)}
	}
	var (
		handle *C.tm_model
		c      C.tm_layout
		err    error
	)
	// __setstate__ can run operators, and their thread pools should end with the load.
	loader := startThread()
	loader.do(func() {
		err = check(C.tm_model_load(C.int32_t(a.File().Fd()), C.int64_t(a.Size()), d.index, cBool(paged),
			unsafe.SliceData(records), C.int64_t(len(records)), &handle, &c))
	})
	loader.stop()
	if err != nil {
		return nil, layout{}, cmp.Or(a.Unchanged(), explainLoadError(file, err))
	}

	p := &program{device: d, handle: handle}
	l := layout{rangeBytes: int64(c.range_bytes), tableBytes: int64(c.table_bytes)}
	for _, cp := range unsafe.Slice(c.parts, c.part_count) {
		next := part{data: unsafe.Slice((*byte)(cp.data), cp.size), offset: int64(cp.offset)}
		if cp.record >= 0 {
			next.unread = &file.deferred[cp.record]
		}
		l.parts = append(l.parts, next)
	}
	if c.opaque != 0 {
		for _, record := range a.Tensors() {
			l.opaqueBytes += record.Size
		}
		l.opaqueBytes = max(0, l.opaqueBytes-int64(c.weights_bytes))
	}
	if !paged || d.IsCUDA() { // on the CPU, a paged model's state waits until the budget has room for it
		err = fillLoose(ctx, a, l.parts)
	}
	if err := cmp.Or(a.Unchanged(), err, p.describe()); err != nil {
		return nil, layout{}, errors.Join(err, p.free())
	}
	p.info.WeightsBytes, p.info.TableBytes = int64(c.weights_bytes)+l.opaqueBytes, l.tableBytes
	return p, l, nil
}

const cureNewer = "use a libtorch as new as the PyTorch that saved the model"

// loadCures go by libtorch's messages, which give a cause and no cure.
var loadCures = []struct{ symptom, cure string }{
	{"Unknown builtin op: aten::", cureNewer},
	{"Unknown builtin op", "load the library that defines it first (torchbind.LoadOperators, or --operators), or " + cureNewer},
	{"Unknown type name '__torch__.torch.classes.", "load the library that defines it first (torchbind.LoadOperators, or --operators)"},
	{"maximum supported version", cureNewer},
	{"Keyword argument", cureNewer},
	{"arguments but found", cureNewer},
	{"Arguments for call are not valid", cureNewer},
	{"required keyword attribute 'value' is undefined", "optimize_for_inference made MKLDNN weights, which PyTorch " +
		"cannot load either; save the result of torch.jit.freeze instead"},
}

func explainLoadError(file *File, err error) error {
	if raised, ok := errors.AsType[*Error](err); ok {
		for _, known := range loadCures {
			if at := strings.Index(raised.Message, known.symptom); at >= 0 {
				cause, _, _ := strings.Cut(raised.Message[at:], "\n")
				cause = strings.TrimRight(strings.Join(strings.Fields(raised.Message[:at]+cause), " "), ".:")
				raised.Trace, raised.Message = raised.Message, cause+": "+known.cure
				break
			}
		}
	}
	return fmt.Errorf("loading %s: %w", file.Path(), err)
}

// fillLoose reads the deferred storages that no paged range will hold.
func fillLoose(ctx context.Context, a *archive.Archive, parts []part) error {
	var (
		placements []archive.Placement
		buffers    [][]byte
		end        int64
	)
	for _, p := range parts {
		if p.offset < 0 && p.unread != nil {
			placements, buffers = append(placements, archive.Placement{Record: *p.unread, At: end}), append(buffers, p.data)
			end += p.unread.Size
		}
	}
	return a.Stream(ctx, placements, func(at int64, chunk []byte) error {
		for len(chunk) > 0 {
			i, exact := slices.BinarySearchFunc(placements, at, func(p archive.Placement, at int64) int {
				return cmp.Compare(p.At, at)
			})
			if !exact {
				i--
			}
			n := copy(buffers[i][at-placements[i].At:], chunk)
			at, chunk = at+int64(n), chunk[n:]
		}
		return nil
	})
}

func (p *program) describe() error {
	var result *C.tm_result
	if err := check(C.tm_model_describe(p.handle, &result)); err != nil {
		return err
	}
	description, err := p.device.takeResult(result)
	if err == nil {
		p.info = parseInfo(description.(Tuple))
	}
	return err
}

// moveLoose copies the loose weights to a GPU or back, and gives their size.
func (p *program) moveLoose(toDevice bool) (bytes int64, err error) {
	err = check(C.tm_model_move(p.handle, cBool(toDevice), (*C.int64_t)(&bytes)))
	return bytes, err
}

func (p *program) free() error {
	p.device.inventory.delist(p.listing)
	return check(C.tm_model_free(p.handle))
}

// Usage describes the memory that one call took.
type Usage struct {
	// Peak is the most that it had allocated at once, arguments and results included.
	Peak int64
	// Starved means that an allocation was refused meanwhile. If the call succeeded, a library made do with less.
	Starved bool
	// Gathered is the bytes of the rows that it picked from the model's tables, on a GPU. See [Info.TableBytes].
	Gathered int64
}

func usageOf(c C.tm_usage) Usage {
	return Usage{int64(c.peak_bytes), c.starved != 0, int64(c.gathered_bytes)}
}

// maxOptimisedNodes is the largest model that libtorch's optimiser is given. Its time grows faster than the graph,
// and passes a minute at 30,000 nodes.
const maxOptimisedNodes = 20_000

// call runs a method on the lane's thread.
func (p *program) call(l *Lane, j *job, method int, options C.tm_options, usage *Usage) (*C.tm_result, error) {
	var call *C.tm_call
	if err := check(C.tm_call_begin(l.handle, p.handle, C.int64_t(method), j.values, &call)); err != nil {
		return nil, p.explainArguments(method, err)
	}
	j.release()
	var (
		result *C.tm_result
		used   C.tm_usage
	)
	if p.info.Operations > maxOptimisedNodes {
		options.optimise = 0
	}
	options.staged = C.int64_t(max(j.staged, 0))
	err := check(C.tm_call_run(call, &options, &used, &result))
	*usage = usageOf(used)
	return result, err
}

func (p *program) explainArguments(method int, err error) error {
	if errors.Is(err, ErrArgument) {
		return fmt.Errorf("%w; the schema is %v", err, p.info.Methods[method])
	}
	return err
}
