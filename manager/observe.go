package manager

import (
	"slices"
	"time"
)

// An Observer hears what a [Manager] does. Either function may be nil. They run on the goroutine that did the work, many
// at once, and may call [Manager.Stats] and no other method.
type Observer struct {
	Evicted func(Eviction)
	Called  func(Call)
}

// A Call is one ended Infer or InferMethod of a registered model.
type Call struct {
	Model string
	// Hit means that all of the model's weights were on the device when the call came.
	Hit bool
	// Queued is the time before it could start: waiting its turn, loading the model and making room.
	Queued time.Duration
	Total  time.Duration
	Err    error
}

// Observe adds an observer, until stop is called. Events that are being delivered may still arrive after that.
func (m *Manager) Observe(observer Observer) (stop func()) {
	m.editObservers(func(all []*Observer) []*Observer { return append(all, &observer) })
	return func() {
		m.editObservers(func(all []*Observer) []*Observer {
			return slices.DeleteFunc(all, func(o *Observer) bool { return o == &observer })
		})
	}
}

// editObservers works on a copy, so that calls can read the list without a lock.
func (m *Manager) editObservers(edit func([]*Observer) []*Observer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edited := edit(slices.Clone(m.observing()))
	m.observers.Store(&edited)
}

func (m *Manager) observing() []*Observer {
	if all := m.observers.Load(); all != nil {
		return *all
	}
	return nil
}

func (m *Manager) reportEvictions(events []Eviction) {
	for _, observer := range m.observing() {
		for _, event := range events {
			if observer.Evicted != nil {
				observer.Evicted(event)
			}
		}
	}
}

func (m *Manager) reportCall(r *request, err error) {
	observers := m.observing()
	if len(observers) == 0 {
		return
	}
	call := Call{Model: r.entry.name, Hit: r.hit, Total: time.Since(r.came), Err: err}
	if call.Queued = call.Total; !r.boarded.IsZero() {
		call.Queued = r.boarded.Sub(r.came)
	}
	for _, observer := range observers {
		if observer.Called != nil {
			observer.Called(call)
		}
	}
}
