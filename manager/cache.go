package manager

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A CachePolicy says when the manager gives the allocator's cached blocks back to the system, as
// torch.cuda.empty_cache does. The zero value is [EmptyUnderPressure]. docs/empty-cache.md has the measurements.
//
// The budget holds under every policy. An allocation that would pass it makes the allocator empty its own cache, and
// the manager empties it before it would refuse a call.
type CachePolicy struct {
	when  cacheTrigger
	calls int
	idle  time.Duration
}

type cacheTrigger int

const (
	underPressure cacheTrigger = iota
	never
	afterCalls
	whenIdle
)

// EmptyUnderPressure empties a large cache in preference to evicting a model, and when the last model has been evicted
// for idleness.
func EmptyUnderPressure() CachePolicy { return CachePolicy{} }

// EmptyNever keeps the cache for as long as the budget allows, and evicts models first.
func EmptyNever() CachePolicy { return CachePolicy{when: never} }

// EmptyEveryCall is [EmptyEvery] with 1.
func EmptyEveryCall() CachePolicy { return EmptyEvery(1) }

// EmptyEvery empties the cache under pressure, and before each nth call returns. On a GPU that waits for all lanes.
func EmptyEvery(n int) CachePolicy { return CachePolicy{when: afterCalls, calls: n} }

// EmptyWhenIdle empties the cache under pressure, and once no call has run or waited for so long.
func EmptyWhenIdle(after time.Duration) CachePolicy { return CachePolicy{when: whenIdle, idle: after} }

// String gives "pressure", "never", "always", or a text such as "every:10" or "idle:1s".
func (p CachePolicy) String() string {
	switch {
	case p.when == never:
		return "never"
	case p == EmptyEveryCall():
		return "always"
	case p.when == afterCalls:
		return "every:" + strconv.Itoa(p.calls)
	case p.when == whenIdle:
		return "idle:" + p.idle.String()
	}
	return "pressure"
}

// MarshalText gives [CachePolicy.String].
func (p CachePolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what [CachePolicy.String] gives.
func (p *CachePolicy) UnmarshalText(text []byte) error {
	parsed, known := map[string]CachePolicy{
		"pressure": EmptyUnderPressure(), "never": EmptyNever(), "always": EmptyEveryCall(),
	}[string(text)]
	switch name, value, _ := strings.Cut(string(text), ":"); name {
	case "every":
		calls, err := strconv.Atoi(value)
		parsed, known = EmptyEvery(calls), err == nil
	case "idle":
		after, err := time.ParseDuration(value)
		parsed, known = EmptyWhenIdle(after), err == nil
	}
	if !known {
		return fmt.Errorf("%w: the cache policy %q is not pressure, never, always, every:N or idle:DURATION", ErrConfig, text)
	}
	if err := parsed.validate(); err != nil {
		return err
	}
	*p = parsed
	return nil
}

func (p CachePolicy) validate() error {
	if p.when == afterCalls && p.calls < 1 || p.when == whenIdle && p.idle <= 0 {
		return fmt.Errorf("%w: the cache policy %v needs a value above zero", ErrConfig, p)
	}
	return nil
}

// cacheState is what the cache policy remembers. Manager.mu guards it.
type cacheState struct {
	policy  CachePolicy
	calls   int // since the policy last emptied the cache
	timer   *time.Timer
	empties int64
}

func (c *cacheState) keeps() bool { return c.policy.when == never }

// SetCachePolicy replaces [Config.EmptyCache]. Calls and idle time count from now.
func (m *Manager) SetCachePolicy(policy CachePolicy) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := errors.Join(policy.validate(), m.health()); err != nil {
		return err
	}
	m.cache.policy, m.cache.calls = policy, 0
	m.watchCache()
	return nil
}

// emptyCache gives the cached blocks back. m.mu is held, except during the work.
func (m *Manager) emptyCache() (err error) {
	m.cache.empties++
	m.unlocked(func() { err = m.device.EmptyCache() })
	m.signal()
	return errors.Join(err, m.observe())
}

// tidyCache is emptyCache for when no caller is waiting for the room.
func (m *Manager) tidyCache() {
	if m.health() != nil {
		return
	}
	if err := m.emptyCache(); err != nil {
		m.unlocked(func() { m.complain("emptying the cache", err) })
	}
}

// tendCache applies the policy at the end of an attempt. m.mu is held.
func (m *Manager) tendCache(t *ticket) {
	c := &m.cache
	if c.policy.when == afterCalls && t.lane != nil {
		if c.calls++; c.calls >= c.policy.calls {
			c.calls = 0
			m.tidyCache()
		}
	}
	m.watchCache()
}

// watchCache starts the idle time again. m.mu is held.
func (m *Manager) watchCache() {
	switch c := &m.cache; {
	case c.policy.when != whenIdle || m.closed:
	case c.timer != nil:
		c.timer.Reset(c.policy.idle)
	default:
		timer := time.AfterFunc(c.policy.idle, m.cacheWentIdle)
		context.AfterFunc(m.alive, func() { timer.Stop() })
		c.timer = timer
	}
}

func (m *Manager) cacheWentIdle() {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The head of the queue holds Close back until we are done. A call that is under way will start the timer again.
	_ = m.atHead(m.alive, nil, func() error {
		if m.cache.policy.when == whenIdle && m.waiting+m.running == 0 {
			m.tidyCache()
		}
		return nil
	})
}
