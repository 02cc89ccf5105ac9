package status

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/google/pprof/profile"

	"github.com/torchmem/torchmem/internal/breakdown"
	"github.com/torchmem/torchmem/internal/stacks"
	"github.com/torchmem/torchmem/manager"
)

// outsideBudget is the purpose of what the process holds beyond the manager's memory, such as the CUDA context.
const outsideBudget = "outside_budget"

// Profile gives a handler for the memory that is held now, as a profile for `go tool pprof`. From the root, a stack has
// the tier, the purpose and the model. Each is a tag too.
func Profile(source interface{ Stats() manager.Stats }) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		respond(w, r, "application/octet-stream", func(body io.Writer) error {
			w.Header().Set("Content-Disposition", `attachment; filename="memory.pb.gz"`)
			return newProfile(source.Stats()).Write(body)
		})
	})
}

func newProfile(s manager.Stats) *stacks.Profile {
	p := stacks.New("torchmem", "memory held on "+cmp.Or(s.Device, "no device"))
	p.TimeNanos = time.Now().UnixNano()
	p.SampleType = []*profile.ValueType{{Type: "inuse_space", Unit: "bytes"}}
	parts := breakdown.Parts(s)
	if s.Process != nil {
		parts = append(parts, breakdown.Part{Tier: manager.TierDevice, Purpose: outsideBudget, Bytes: *s.Process - s.Used})
	}
	for _, part := range parts {
		if part.Bytes <= 0 {
			continue
		}
		// pprof merges frames by name, so these prefixes keep a model that is called "host" apart from the tier.
		tier := string(part.Tier)
		stack := []stacks.Frame{{Function: tier + "/" + part.Purpose}, {Function: tier}}
		labels := map[string][]string{"tier": {tier}, "purpose": {part.Purpose}}
		if part.Model != "" {
			stack = append([]stacks.Frame{{Function: "model " + part.Model}}, stack...)
			labels["model"] = []string{part.Model}
		}
		p.Add(stack, labels, part.Bytes)
	}
	return p
}
