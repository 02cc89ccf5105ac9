package rest

import (
	"bytes"
	"strconv"

	"github.com/torchmem/torchmem/manager/oip"
)

// split takes the inputs' data arrays out of a request's JSON, and puts each one's index in its place. What is left is
// small enough for encoding/json, which checks it. That package would pass over the arrays several times, and refuses
// the bare NaN that Python writes. If what is left is past [oip.MaxEnvelopeBytes], it is cut short soon after that.
func split(text []byte) (rest []byte, arrays [][]byte, err error) {
	const inputDepth = 3 // {"inputs": [{
	depth, copied, inList := 0, 0, false
	for i := 0; i < len(text) && len(rest)+i-copied <= oip.MaxEnvelopeBytes; i++ {
		switch text[i] {
		case '{', '[':
			if depth++; depth == inputDepth-1 {
				inList = text[i] == '['
			}
		case '}', ']':
			depth--
		case '"':
			start := i
			if i = endOfString(text, i); depth != inputDepth || !inList || string(text[start:i]) != `"data` {
				continue
			}
			colon := skipSpace(text, i+1)
			if colon >= len(text) || text[colon] != ':' {
				continue
			}
			if start = skipSpace(text, colon+1); bytes.HasPrefix(text[start:], []byte("null")) {
				continue
			} else if start >= len(text) || text[start] != '[' {
				return nil, nil, invalid(`an input's "data" must be an array`)
			}
			if i = endOfArray(text, start); i == len(text) {
				return nil, nil, invalid(`it ends inside an input's "data"`)
			}
			// The space keeps any digits that follow from joining the index.
			rest = append(strconv.AppendInt(append(rest, text[copied:start]...), int64(len(arrays)), 10), ' ')
			arrays, copied = append(arrays, text[start:i+1]), i+1
		}
	}
	return append(rest, text[copied:min(len(text), copied+oip.MaxEnvelopeBytes+1)]...), arrays, nil
}

// endOfString gives the place of the quote that matches the one at start, or else the length of the text.
func endOfString(text []byte, start int) int {
	for i := start + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return len(text)
}

// endOfArray is endOfString for brackets.
func endOfArray(text []byte, start int) int {
	// A flat array of numbers is found at the speed of memory.
	if n := bytes.IndexByte(text[start:], ']'); n > 0 {
		if inner := text[start+1 : start+n]; bytes.IndexByte(inner, '[') < 0 && bytes.IndexByte(inner, '"') < 0 {
			return start + n
		}
	}
	depth := 0
	for i := start; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = endOfString(text, i)
		case '[':
			depth++
		case ']':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

func skipSpace(text []byte, i int) int {
	for i < len(text) && (text[i] == ' ' || text[i] == '\n' || text[i] == '\r' || text[i] == '\t') {
		i++
	}
	return i
}
