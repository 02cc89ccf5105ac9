package admission

// Unbounded is a need that no budget meets. It is small enough to add up.
const Unbounded = 1 << 50

// An Input is the size of a call's tensors.
type Input struct {
	Bytes    int64
	Integers int64 // elements that may be tokens
}

// A Sample is a measured call.
type Sample struct {
	Input
	Peak int64
}

// An Estimator turns measurements into needs. A need that is too small costs a second attempt. On a GPU it can cost
// more: cuDNN falls back to a slower plan when memory is refused, and keeps it.
type Estimator struct {
	slack, firstGuess, cache int64
}

var (
	// CPU's slack covers what the threads of an operator allocate.
	CPU = Estimator{slack: 1 << 20, firstGuess: 16 << 20, cache: 64 << 20}
	// GPU's slack covers cuBLAS's 33 MiB of workspace and the allocator's 20 MiB segments.
	GPU = Estimator{slack: 64 << 20, firstGuess: 512 << 20}
)

// Measured is the need of a call that has peaked at peak bytes before. A quarter more allows for fragmentation.
func (e Estimator) Measured(peak int64) int64 { return min(peak+peak/4+e.slack, Unbounded) }

// Cache is room for the blocks that such a call frees and will want again. The CPU's allocator reuses a block only for
// a tensor of like size, so ResNet-50, which peaks at 11 MiB, wants 51. With less, each call faults its pages in anew.
func (e Estimator) Cache(peak, budget int64) int64 { return min(4*peak, e.cache, budget/idleShare) }

// Guess is the need of a new input, given samples of the same method. It is bounded if a sample was at least as large.
func (e Estimator) Guess(input Input, samples []Sample) (need int64, bounded bool) {
	if len(samples) == 0 {
		// VGG-19 peaks at about 50 times its input, and BERT-large at about 30 KiB a token.
		return min(max(e.firstGuess, 64*input.Bytes+32<<10*input.Integers), Unbounded), false
	}
	largest, above := samples[0], Sample{Bytes: Unbounded}
	for _, s := range samples {
		if s.Bytes > largest.Bytes {
			largest = s
		}
		if s.Bytes >= input.Bytes && (s.Bytes < above.Bytes || s.Bytes == above.Bytes && s.Peak > above.Peak) {
			above = s
		}
	}
	if largest.Bytes >= input.Bytes {
		return e.Measured(above.Peak), true
	}
	// Attention grows faster than its input, so up to twice the proportion is allowed.
	ratio := float64(input.Bytes) / float64(max(largest.Bytes, 1))
	return e.Measured(int64(min(float64(largest.Peak)*ratio*min(ratio, 2), Unbounded))), false
}

// Retry is the need of the next attempt, after one that ran out of memory with need.
func (e Estimator) Retry(need int64) int64 { return min(max(4*need, e.firstGuess), Unbounded) }
