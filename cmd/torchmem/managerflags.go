package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/policy"
)

// techniques are what --without can switch off.
var techniques = map[string]func(*manager.Config){
	"compression":      func(c *manager.Config) { c.DisableCompression = true },
	"host-tables":      func(c *manager.Config) { c.DisableHostTables = true },
	"kernels":          func(c *manager.Config) { c.DisableKernels = true },
	"overtaking":       func(c *manager.Config) { c.DisableOvertaking = true },
	"partial-eviction": func(c *manager.Config) { c.DisablePartialEviction = true },
	"paging":           func(c *manager.Config) { c.DisablePaging = true },
	"sharing":          func(c *manager.Config) { c.DisableSharing = true },
	"replay":           func(c *manager.Config) { c.DisableReplay = true },
}

func techniqueNames() []string { return slices.Sorted(maps.Keys(techniques)) }

// managerFlags configure a manager. Those that are not given keep its defaults.
type managerFlags struct {
	budget, hostBudget size
	lanes, maxQueue    count
	policy             policyFlag
	without            techniqueList
}

func (f *managerFlags) add(flags *pflag.FlagSet) {
	flags.Var(&f.budget, "budget", "the most to allocate on the device (default: from free memory)")
	flags.Var(&f.hostBudget, "host-budget", "the most host memory to pin for a GPU (default: half of what is available)")
	flags.Var(&f.lanes, "lanes", "calls that run at once (default: the manager's choice)")
	flags.Var(&f.maxQueue, "max-queue", "calls that may wait (default: 1024)")
	flags.Var(&f.policy, "policy", "which models to evict: "+strings.Join(policy.Names(), " or ")+" (default: "+policy.Names()[0]+")")
	flags.Var(&f.without, "without", "techniques to switch off, separated by commas: "+strings.Join(techniqueNames(), ", "))
}

func (f *managerFlags) config(device string) manager.Config {
	config := manager.Config{
		Device: device, Budget: int64(f.budget), HostBudget: int64(f.hostBudget),
		Lanes: int(f.lanes), MaxQueue: int(f.maxQueue), Policy: f.policy.Policy,
	}
	for _, name := range f.without {
		techniques[name](&config)
	}
	return config
}

type policyFlag struct{ policy.Policy }

func (p *policyFlag) Type() string   { return "name" }
func (p *policyFlag) String() string { return "" }

func (p *policyFlag) Set(name string) (err error) {
	p.Policy, err = policy.Named(name)
	return err
}

// techniqueList is a flag of keys of techniques.
type techniqueList []string

func (l *techniqueList) Type() string   { return "names" }
func (l *techniqueList) String() string { return strings.Join(*l, ",") }

func (l *techniqueList) Set(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		if name = strings.TrimSpace(name); techniques[name] == nil {
			return fmt.Errorf("%q is none of %s", name, strings.Join(techniqueNames(), ", "))
		}
		*l = append(*l, name)
	}
	return nil
}
