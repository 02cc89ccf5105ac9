package archive

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var methods = map[string]uint16{"stored": zip.Store, "compressed": zip.Deflate}

func randomTensors(sizes ...int) []entry {
	random := rand.NewChaCha8([32]byte{})
	tensors := make([]entry, len(sizes))
	for i, size := range sizes {
		tensors[i] = entry{fmt.Sprint("m/data/", i), make([]byte, size)}
		_, _ = random.Read(tensors[i].content)
	}
	return tensors
}

// pack places records in reverse order, with a spare byte after each.
func pack(records []Record) (placements []Placement, size int64) {
	for _, r := range slices.Backward(records) {
		placements = append(placements, Placement{r, size})
		size += r.Size + 1
	}
	return placements, size
}

// readers returns the three ways to read all of a's tensors.
func readers(a *Archive) map[string]func(context.Context) error {
	placements, size := pack(a.Tensors())
	return map[string]func(context.Context) error{
		"Read": func(ctx context.Context) error { return a.Plan(placements).Read(ctx, make([]byte, size), 0) },
		"Stream": func(ctx context.Context) error {
			return a.Stream(ctx, placements, func(int64, []byte) error { return nil })
		},
		"Verify": func(ctx context.Context) error { return a.Verify(ctx, a.Tensors()) },
	}
}

func TestReadAndStreamPlaceEveryByte(t *testing.T) {
	sizes := []int{0, 1, smallRecord, smallRecord + 1, 7, 0, 9, stepSize + 1, chunkSize, pieceSize, 2*pieceSize + 3}
	for name, method := range methods {
		t.Run(name, func(t *testing.T) {
			tiny := map[uint16]int{zip.Store: 12_000, zip.Deflate: 100}[method]
			tensors := randomTensors(slices.Concat(sizes, slices.Repeat([]int{100}, tiny))...)
			var want []byte
			for _, tensor := range slices.Backward(tensors) {
				want = append(append(want, tensor.content...), 0)
			}
			extras := []entry{{name: "m/"}, {name: "m/data/"}, {"__MACOSX/data/0", []byte("x")}}
			a := open(t, zipped(t, method, slices.Concat(extras, model(tensors...))...))
			placements, size := pack(a.Tensors())

			got := make([]byte, size)
			require.NoError(t, a.Plan(placements).Read(t.Context(), got, 0))
			assert.True(t, bytes.Equal(want, got))

			clear(got)
			var streamed atomic.Int64
			require.NoError(t, a.Stream(t.Context(), placements, func(at int64, chunk []byte) error {
				assert.True(t, len(chunk) > 0 && len(chunk) <= chunkSize)
				streamed.Add(int64(copy(got[at:], chunk)))
				return nil
			}))
			assert.True(t, bytes.Equal(want, got))
			assert.EqualValues(t, len(want)-len(tensors), streamed.Load())
		})
	}
}

func TestOneRecordInTwoPlaces(t *testing.T) {
	a := open(t, zipped(t, zip.Store, model(entry{"m/data/0", []byte("ab")})...))
	got := []byte("-----")
	require.NoError(t, a.Plan([]Placement{{a.Tensors()[0], 0}, {a.Tensors()[0], 3}}).Read(t.Context(), got, 0))
	assert.Equal(t, "ab-ab", string(got))
	for _, at := range []int64{-1, 4, 1<<63 - 1} {
		assert.ErrorContains(t, a.Plan([]Placement{{a.Tensors()[0], at}}).Read(t.Context(), got, 0), "does not fit")
	}
}

func TestDamageIsToldFromChange(t *testing.T) {
	for name, method := range methods {
		t.Run(name, func(t *testing.T) {
			content := zipped(t, method, model(randomTensors(50, 50, pieceSize+50)...)...)
			for _, victim := range open(t, content).Tensors()[1:] {
				damaged := slices.Clone(content)
				damaged[victim.Offset+victim.Packed-20] ^= 1
				check := func(a *Archive, want error) {
					for how, read := range readers(a) {
						err := read(t.Context())
						assert.ErrorIs(t, err, want, how)
						assert.ErrorContains(t, err, "record "+victim.Name, how)
					}
				}
				check(open(t, damaged), ErrCorrupt)

				a := open(t, content)
				require.NoError(t, os.WriteFile(a.Path(), damaged, 0o600))
				require.NoError(t, os.Chtimes(a.Path(), time.Time{}, time.Now().Add(time.Hour)))
				assert.ErrorIs(t, a.Unchanged(), ErrChanged)
				check(a, ErrChanged)
			}
		})
	}
}

func TestARecordThatIsReadAgainInPartIsCheckedWhole(t *testing.T) {
	tensors := randomTensors(3 * pieceSize)
	content := zipped(t, zip.Store, model(tensors...)...)
	a := open(t, content)
	record := a.Tensors()[0]
	plan, got := a.Plan([]Placement{{record, 0}}), make([]byte, record.Size)
	require.NoError(t, plan.Read(t.Context(), got, 0))

	clear(got)
	require.NoError(t, plan.Read(t.Context(), got, pieceSize+1))
	assert.True(t, bytes.Equal(make([]byte, pieceSize), got[:pieceSize]), "the kept piece was read")
	assert.True(t, bytes.Equal(tensors[0].content[pieceSize:], got[pieceSize:]))

	content[record.Offset+record.Size-1] ^= 1
	require.NoError(t, os.WriteFile(a.Path(), content, 0o600))
	require.ErrorContains(t, plan.Read(t.Context(), got, 2*pieceSize), "record data/0")
	require.Error(t, plan.Read(t.Context(), got, 3*pieceSize), "after a failure, nothing counts as kept")
}

func TestDamageIsSeenHoweverOftenARecordHasBeenRead(t *testing.T) {
	tensors := randomTensors(50, 50, pieceSize+2*stepSize)
	content := zipped(t, zip.Store, model(tensors...)...)
	for reads := range 5 {
		a := open(t, content)
		placements, size := pack(a.Tensors())
		plan, got := a.Plan(placements), make([]byte, size)
		for range reads {
			require.NoError(t, plan.Read(t.Context(), got, 0))
		}
		large := a.Tensors()[2]
		saved, err := os.Stat(a.Path())
		require.NoError(t, err)
		for _, at := range []int64{large.Offset, large.Offset + large.Size - 1, a.Tensors()[0].Offset} {
			damaged := slices.Clone(content)
			damaged[at] ^= 1
			require.NoError(t, os.WriteFile(a.Path(), damaged, 0o600))
			require.NoError(t, os.Chtimes(a.Path(), time.Time{}, saved.ModTime())) // as when a disk rots
			cause := "its CRC is"
			if reads >= 2 && at >= large.Offset {
				cause = "passed its CRC before"
			}
			for range 3 {
				err := plan.Read(t.Context(), got, 0)
				require.ErrorIs(t, err, ErrCorrupt, "after %d reads", reads)
				require.ErrorContains(t, err, cause, "after %d reads", reads)
			}

			require.NoError(t, os.WriteFile(a.Path(), content, 0o600))
			clear(got)
			require.NoError(t, plan.Read(t.Context(), got, 0))
			assert.True(t, bytes.Equal(tensors[2].content, got[:large.Size]))
		}
	}
}

func TestTruncationAfterOpen(t *testing.T) {
	for _, method := range methods {
		for _, size := range []int{50, stepSize} {
			a := open(t, zipped(t, method, model(randomTensors(size, size)...)...))
			require.NoError(t, os.Truncate(a.Path(), a.Tensors()[1].Offset+10))
			for how, read := range readers(a) {
				err := read(t.Context())
				assert.ErrorIs(t, err, ErrChanged, how)
				assert.ErrorContains(t, err, "record data/1", how)
			}
		}
	}
}

func TestStopping(t *testing.T) {
	a := open(t, zipped(t, zip.Deflate, model(entry{"m/data/0", make([]byte, 3*chunkSize)})...))
	placements, _ := pack(a.Tensors())
	full := errors.New("device is full")
	assert.Equal(t, full, a.Stream(t.Context(), placements, func(int64, []byte) error { return full }))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	chunks := 0
	assert.ErrorIs(t, a.Stream(ctx, placements, func(int64, []byte) error {
		chunks++
		cancel()
		return nil
	}), context.Canceled)
	assert.Equal(t, 1, chunks)
	for how, read := range readers(a) {
		assert.ErrorIs(t, read(ctx), context.Canceled, how)
	}
}

func TestCombineCRC(t *testing.T) {
	data := randomTensors(70_000)[0].content
	for _, at := range []int{0, 1, 255, 4096, 69_999, 70_000} {
		got := combineCRC(crc32.ChecksumIEEE(data[:at]), crc32.ChecksumIEEE(data[at:]), int64(len(data)-at))
		assert.Equal(t, crc32.ChecksumIEEE(data), got, at)
	}
}

func BenchmarkRead(b *testing.B) {
	for name, sizes := range map[string][]int{"large": {128 << 20}, "tiny": slices.Repeat([]int{256}, 10_000)} {
		b.Run(name, func(b *testing.B) {
			a := open(b, zipped(b, zip.Store, model(randomTensors(sizes...)...)...))
			placements, size := pack(a.Tensors())
			dst := bytes.Repeat([]byte{1}, int(size))
			b.SetBytes(size)
			for b.Loop() {
				require.NoError(b, a.Plan(placements).Read(b.Context(), dst, 0))
			}
		})
	}
}
