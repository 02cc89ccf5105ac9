// Package breakdown splits a manager's memory by tier, purpose and model, so that the metrics, the status page and the
// memory profile give the same account.
package breakdown

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/torchmem/torchmem/manager"
)

// The purposes.
const (
	Weights   = "weights"
	Allocator = "allocator"
	Graphs    = "graphs"
	Staging   = "staging"
)

// A Part is memory that is in no other part.
type Part struct {
	Tier    manager.Tier
	Purpose string
	Model   string // as [Name] gives it; empty for memory that belongs to no registered model
	Bytes   int64
}

// Parts gives parts that add up to s.Used on the device, and to s.HostUsed on the host. Which parts there are depends only
// on the models and the device, so some are zero.
func Parts(s manager.Stats) []Part {
	hasHost := s.HostBudget > 0 || s.HostUsed > 0
	// What the models leave of the weights belongs to versions that are warming up or on their way out.
	unnamed, staging := s.Weights, s.HostUsed
	parts := make([]Part, 0, 2*len(s.Models)+4)
	for _, m := range s.Models {
		unnamed, staging = unnamed-m.DeviceBytes, staging-m.HostBytes
		parts = append(parts, Part{manager.TierDevice, Weights, Name(m.Name), m.DeviceBytes})
		if hasHost {
			parts = append(parts, Part{manager.TierHost, Weights, Name(m.Name), m.HostBytes})
		}
	}
	parts = append(parts,
		Part{manager.TierDevice, Weights, "", unnamed},
		Part{manager.TierDevice, Allocator, "", s.Reserved},
		Part{manager.TierDevice, Graphs, "", s.Graphs})
	if hasHost {
		parts = append(parts, Part{manager.TierHost, Staging, "", staging})
	}
	return parts
}

// Name gives a model's name as valid UTF-8. One that is not valid is quoted as in Go. So is one that starts with a quote,
// which keeps different names different.
func Name(model string) string {
	if !utf8.ValidString(model) || strings.HasPrefix(model, `"`) {
		return strconv.Quote(model)
	}
	return model
}
