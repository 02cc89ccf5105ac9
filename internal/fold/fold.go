// Package fold compresses pages of weights without loss, into a form that a GPU expands in place.
//
// Note [Folding]. A swap-in runs at the speed of the link, and a GPU's own memory is a hundred times faster. The mantissas
// of weights are noise, but neighbours have much the same exponent. So each 32-bit word is narrowed to 27 bits: its sign,
// 3 bits that count up from a base exponent, and its mantissa. That suits float32, and every other bfloat16. Any bits come
// back as they were, and a page that does not shrink is left alone.
//
// A page is 8 blocks, and only the start of each is copied. A block is 32 planes. The narrow words of the first 27 stay
// where they are, and the 5 bits above each carry those of the last 5 planes, as one stream from the low bits up. So a
// thread can restore a column of 32 words without reading another's.
//
// A block is also 128 layers of 4 pieces. A piece has one base, and is as large as the alignment of weights, so it lies in
// one tensor. The pieces at one place in all layers are a row. From layer 108 on, a row has its tail: a byte for each
// piece's base, a word that counts patches, and the patches. A patch mends a word whose exponent is below the base. It has
// the word's offset in the page, and the exponent's wrong bits in their usual place.
//
// csrc/cuda/kernels/unfold.cu is the inverse.
package fold

import "sync"

const (
	// PageWords is the unit of folding, 2 MiB.
	PageWords = blocks * BlockWords
	// BlockWords is 256 KiB.
	BlockWords = planes * planeWords

	blocks                         = 8
	planes, keptPlanes, planeWords = 32, 27, layers / planes * layerWords
	layers, keptLayers, layerWords = 128, layers / planes * keptPlanes, rows * pieceWords
	rows, pieceWords               = 4, 128

	// tailWords ends where a page would save less than a sixteenth.
	tailWords = 12 * pieceWords
	countAt   = layers / 4

	narrowBits, spareBits      = 27, 32 - narrowBits
	mantissaBits, mantissaMask = 23, 1<<mantissaBits - 1
	exponentMask, exponents    = 0xff << mantissaBits, 8
)

// A Page is weights, or after [Page.Fold] what stands for them.
type Page [PageWords]uint32

type tail struct {
	words [tailWords]uint32
	used  int
}

type scratch struct {
	narrow Page
	tails  [blocks * rows]tail
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Fold rewrites the page, and gives how many bytes from the start of each block now hold all of it. It gives 0, and changes nothing, if
// they would be too many.
func (p *Page) Fold() (bytes int) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for row := range s.tails {
		s.tails[row] = tail{used: countAt + 1}
	}
	for at := 0; at < PageWords; at += pieceWords {
		if !s.narrowPiece(p, at) {
			return 0
		}
	}
	for block := range blocks {
		s.writePlanes(p, block)
	}
	return s.writeTails(p)
}

// narrowPiece reports whether the row's tail had room for the patches.
func (s *scratch) narrowPiece(p *Page, at int) bool {
	from, to := (*[pieceWords]uint32)(p[at:]), (*[pieceWords]uint32)(s.narrow[at:])
	var even, odd uint32 // two maxima do not wait for each other
	for i := 0; i < pieceWords-1; i += 2 {
		even, odd = max(even, from[i]&exponentMask), max(odd, from[i+1]&exponentMask)
	}
	const span = (exponents - 1) << mantissaBits
	base := max(even, odd, span) - span
	t, layer := &s.tails[at/BlockWords*rows+at/pieceWords%rows], at/layerWords%layers
	t.words[layer/4] |= base >> mantissaBits << (layer % 4 * 8)
	for i, word := range from {
		above := int32(word&^(1<<31)) - int32(base)
		if above < 0 {
			if t.used == tailWords {
				return false
			}
			t.words[t.used] = word&exponentMask ^ base | uint32(4*(at+i))
			t.used++
			above &= mantissaMask
		}
		to[i] = word>>31<<(narrowBits-1) | uint32(above)
	}
	return true
}

func (s *scratch) writePlanes(p *Page, block int) {
	plane := func(of *Page, i int) *[planeWords]uint32 {
		return (*[planeWords]uint32)(of[block*BlockWords+i*planeWords:])
	}
	for k := range keptPlanes {
		carried, shift := keptPlanes+k*spareBits/narrowBits, uint(k*spareBits%narrowBits)
		own, low, high, to := plane(&s.narrow, k), plane(&s.narrow, carried), plane(&s.narrow, min(carried+1, planes-1)), plane(p, k)
		for i := range to {
			to[i] = own[i] | uint32((uint64(low[i])|uint64(high[i])<<narrowBits)>>shift)<<narrowBits
		}
	}
}

func (s *scratch) writeTails(p *Page) (bytes int) {
	for row := range s.tails {
		t := &s.tails[row]
		t.words[countAt] = uint32(t.used - countAt - 1)
		for at := 0; at < t.used; at += pieceWords {
			layer := keptLayers + at/pieceWords
			copy(p[row/rows*BlockWords+layer*layerWords+row%rows*pieceWords:], t.words[at:at+pieceWords])
			bytes = max(bytes, 4*(layer+1)*layerWords)
		}
	}
	return bytes
}
