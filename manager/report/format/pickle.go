package format

import (
	"encoding/binary"
	"math"
	"strings"
)

// Note [Pickle]: PyTorch's viewer unpickles in JavaScript, and knows only some opcodes. Go's pickle library, og-rek,
// writes an address as decimal text, which is not among them, and cannot refer to a value twice, so each event would
// repeat its call stack. This writer keeps to the opcodes that Python's own pickler uses for a snapshot.
const (
	opProtocol, opStop      = 0x80, '.'
	opMark                  = '('
	opEmptyList, opAppends  = ']', 'e'
	opEmptyDict, opSetItems = '}', 'u'
	opInt, opLong           = 'J', 0x8a
	opString                = 'X'
	opRemember, opRecall    = 'r', 'j'
)

type (
	list []any
	dict []any // keys and values in turn
)

// pickle encodes strings, integers, lists and dicts. Each string, and each list given by pointer, is written once.
func pickle(value any) []byte {
	p := pickler{out: []byte{opProtocol, 2}, memo: map[any]uint32{}}
	p.write(value)
	return append(p.out, opStop)
}

type pickler struct {
	out  []byte
	memo map[any]uint32
}

func (p *pickler) op(code byte, argument uint32) {
	p.out = binary.LittleEndian.AppendUint32(append(p.out, code), argument)
}

func (p *pickler) write(value any) {
	switch v := value.(type) {
	case int64:
		if v == int64(int32(v)) {
			p.op(opInt, uint32(v))
		} else {
			p.out = binary.LittleEndian.AppendUint64(append(p.out, opLong, 8), uint64(v))
		}
	case uint64:
		if v <= math.MaxInt64 {
			p.write(int64(v))
		} else {
			p.out = append(binary.LittleEndian.AppendUint64(append(p.out, opLong, 9), v), 0)
		}
	case string:
		p.once(v, func() {
			text := strings.ToValidUTF8(v, "\uFFFD")
			p.op(opString, uint32(len(text)))
			p.out = append(p.out, text...)
		})
	case *list:
		p.once(v, func() { p.write(*v) })
	case list:
		p.fill(opEmptyList, v, opAppends)
	default:
		p.fill(opEmptyDict, value.(dict), opSetItems)
	}
}

func (p *pickler) fill(empty byte, items []any, add byte) {
	if p.out = append(p.out, empty); len(items) == 0 {
		return
	}
	p.out = append(p.out, opMark)
	for _, item := range items {
		p.write(item)
	}
	p.out = append(p.out, add)
}

func (p *pickler) once(key any, write func()) {
	if index, written := p.memo[key]; written {
		p.op(opRecall, index)
		return
	}
	write()
	index := uint32(len(p.memo))
	p.memo[key] = index
	p.op(opRemember, index)
}
