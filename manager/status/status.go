// Package status shows a running manager over HTTP: a page for people, and a memory profile for `go tool pprof`.
//
//	page := status.New(m)
//	defer page.Close()
//	mux.Handle("/status", page)
//	mux.Handle("/debug/pprof/memory", status.Profile(m))
//
// Both give away models' names, and neither authenticates.
package status

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/torchmem/torchmem/manager"
)

// A Source is a [manager.Manager], or something that stands for one. While it has no manager, its Stats may be empty.
type Source interface {
	Stats() manager.Stats
	Observe(manager.Observer) (stop func())
}

// keptEvictions is as many as anyone reads. The metrics count them all.
const keptEvictions = 50

// A Page is an [http.Handler] for the status page. It loads nothing and its links are only queries, so it works under any
// path: ?refresh reloads it every five seconds, ?format=json gives its data, and ?format=pprof gives the [Profile].
type Page struct {
	source Source
	stop   func()

	mu        sync.Mutex
	evictions []eviction // oldest first
}

type eviction struct {
	Time time.Time `json:"time"`
	manager.Eviction
}

// A snapshot is all that the page shows.
type snapshot struct {
	Time time.Time `json:"time"`
	manager.Stats
	Latest []eviction `json:"latest_evictions"` // newest first
}

// New starts recording the source's evictions.
func New(source Source) *Page {
	p := &Page{source: source}
	p.stop = source.Observe(manager.Observer{Evicted: p.evicted})
	return p
}

// Close stops the recording.
func (p *Page) Close() { p.stop() }

func (p *Page) evicted(event manager.Eviction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.evictions = append(p.evictions, eviction{time.Now(), event}); len(p.evictions) > keptEvictions {
		p.evictions = p.evictions[1:]
	}
}

func (p *Page) snapshot() snapshot {
	s := snapshot{Stats: p.source.Stats()}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.Time, s.Latest = time.Now(), append([]eviction{}, p.evictions...)
	slices.Reverse(s.Latest)
	return s
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch query.Get("format") {
	case "", "html":
		respond(w, r, "text/html; charset=utf-8", func(w io.Writer) error {
			return pageTemplate.Execute(w, newView(p.snapshot(), query.Has("refresh")))
		})
	case "json":
		respond(w, r, "application/json", func(w io.Writer) error { return json.NewEncoder(w).Encode(p.snapshot()) })
	case "pprof":
		Profile(p.source).ServeHTTP(w, r)
	default:
		http.Error(w, "the format must be html, json or pprof", http.StatusBadRequest)
	}
}

// respond answers a GET with all that write gives, or with its error.
func respond(w http.ResponseWriter, r *http.Request, contentType string, write func(io.Writer) error) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the method must be GET or HEAD", http.StatusMethodNotAllowed)
		return
	}
	var body bytes.Buffer
	if err := write(&body); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	_, _ = body.WriteTo(w) // an error means that the client has gone
}
