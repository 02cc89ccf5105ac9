package report

// Note [Leak or warm-up]
// After each call, with its results freed, each site's live bytes are compared with the most that it has held before.
// A cache that is filled, or emptied and filled again, stops setting records; a leak never does. So a site leaks if it
// set a record after the executor had settled, and has not since been quiet for longer than its own rhythm explains.
// The run bounds what can be known: a cache that is still filling looks like a leak, and a leak whose first step has
// not come looks like none.

// A history follows what calls leave behind.
type history struct {
	calls       int
	sites       map[origin]*trend
	allocated   []int64
	last        int64 // allocated after the latest call
	firstCached int64
	cached      int64
}

// A trend is one site's records.
type trend struct {
	rises []rise
	held  int64
	moved bool // its first rise came with no rise of the total, as when another line takes over some state
}

type rise struct {
	call  int
	bytes int64
}

func (h *history) observe(held map[origin]int64, allocated, reserved int64) {
	if h.calls++; h.calls == 1 {
		h.sites, h.firstCached = map[origin]*trend{}, reserved-allocated
	}
	for _, t := range h.sites {
		t.held = 0
	}
	for from, bytes := range held {
		t := h.sites[from]
		if t == nil {
			t = &trend{moved: allocated <= h.last}
			h.sites[from] = t
		}
		if t.held = bytes; len(t.rises) == 0 || bytes > t.rises[len(t.rises)-1].bytes {
			t.rises = append(t.rises, rise{h.calls, bytes})
		}
	}
	h.last, h.cached = allocated, reserved-allocated
	if len(h.allocated) < MaxPoints {
		h.allocated = append(h.allocated, allocated)
	}
}

// leak gives the bytes lost in a call, or 0, and the calls from one rise to the next.
func (t *trend) leak(calls int) (bytes int64, every int) {
	n := len(t.rises)
	last := t.rises[n-1]
	if last.call <= settledCalls || t.held == 0 || n == 1 && t.moved {
		return 0, 0
	}
	// The rate and the rhythm are those of the later rises, which warm-up has not touched.
	from, steps, longest := rise{}, 1, last.call
	if n > 1 {
		first := (n - 1) / 2
		from, steps, longest = t.rises[first], n-1-first, 0
		for i := first + 1; i < n; i++ {
			longest = max(longest, t.rises[i].call-t.rises[i-1].call)
		}
	}
	if n > 2 {
		longest *= 2 // it may be irregular, or a buffer that doubles
	}
	if calls-last.call >= longest {
		return 0, 0
	}
	span := last.call - from.call
	return max(1, (last.bytes-from.bytes)/int64(span)), (span + steps/2) / steps
}

func (h *history) growth(iterations int) Growth {
	g := Growth{Iterations: iterations, Sites: []Site{}}
	if iterations == 0 {
		return g
	}
	g.Allocated, g.CacheBytes = h.allocated, max(0, h.cached-h.firstCached)
	var largest int64
	for from, t := range h.sites {
		bytes, every := t.leak(h.calls)
		if bytes == 0 {
			if t.held > 0 && from.kind != Inputs {
				g.WarmUpBytes, g.WarmUpCalls = g.WarmUpBytes+t.held, max(g.WarmUpCalls, t.rises[len(t.rises)-1].call)
			}
			continue
		}
		g.BytesPerCall, g.Sites = g.BytesPerCall+bytes, append(g.Sites, from.describe(bytes, len(t.rises)))
		if bytes > largest {
			largest, g.EveryCalls, g.Rises = bytes, every, len(t.rises)
		}
	}
	largestFirst(g.Sites)
	return g
}
