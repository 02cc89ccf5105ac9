package oip

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

// A model is one name in the folder.
type model struct {
	name           string
	listed, polled listing // the last look at the folder, and the last by a scan; guarded by Service.listing

	config   *pb.ModelConfig // nil if trouble leaves it none
	trouble  error           // with its folder or its config.pbtxt
	versions []*version      // highest first
	removed  bool            // from the folder; it stays here until its versions have left the engine
}

// exclusive is the whole of a version's gate.
const exclusive = 1 << 40

// A version is one name in the engine. It stays in its model for as long as the engine may know it, so that no two
// versions ever act on the same name.
type version struct {
	model  *model
	number int64
	key    string
	// gate is shared by calls, and held whole while the engine's model changes. So a call never meets a model other
	// than the one that its inputs were bound for.
	gate *semaphore.Weighted

	file    file
	gone    bool
	failure error     // of the last attempt to open this file with this configuration
	retry   time.Time // when that failure is forgotten, unless it is zero

	served  *served // nil unless it is registered
	reopen  bool    // the engine can no longer read the file that it has
	held    bool    // calls have written its state
	opening *task
	closing *task
}

func (v *version) String() string { return strconv.FormatInt(v.number, 10) }

// problem says why the file on disk is not what is served, if there is such a reason.
func (v *version) problem() error { return cmp.Or(v.file.err, v.failure) }

func (v *version) usable() bool { return v.served != nil || v.problem() == nil }

// stale reports whether the version must be opened before its next call.
func (v *version) stale() bool {
	return v.served == nil || v.failure == nil &&
		(v.served.config != v.model.config || v.file.err == nil && (v.reopen || v.served.file.sum != v.file.sum))
}

func (m *model) inUse() bool {
	return slices.ContainsFunc(m.versions, func(v *version) bool { return v.served != nil || v.opening != nil })
}

// offered gives the versions that the policy takes, highest first. Bad ones are among them, but use up no place.
func (m *model) offered() (versions []*version) {
	taken := 0
	for _, v := range m.versions {
		if m.config != nil && !v.gone && allows(m.config, v.number, taken) {
			versions = append(versions, v)
			if v.usable() {
				taken++
			}
		}
	}
	return versions
}

var errUnloaded = errors.New("unloaded")

// barred says why no version of a model is served. s.mu is held.
func (s *Service) barred(m *model) error {
	switch {
	case s.unloaded[m.name]:
		return errUnloaded
	case s.lost[m.name]:
		return ErrStateLost
	case m.config == nil:
		return m.trouble
	case len(m.offered()) == 0:
		return fmt.Errorf("no version that its policy allows has a %s", m.config.DefaultModelFilename)
	}
	return nil
}

// resolve picks the version for a request. It gives a bad version along with its error. s.mu is held.
func (s *Service) resolve(name, number string) (*version, error) {
	m := s.models[name]
	switch {
	case s.ctx.Err() != nil:
		return nil, manager.ErrClosed
	case m == nil || m.removed:
		return nil, fmt.Errorf("%w: %.256q", manager.ErrNotFound, name)
	}
	for _, v := range m.versions {
		if v.failure != nil && !v.retry.IsZero() && time.Now().After(v.retry) {
			v.failure = nil
		}
	}
	if err := s.barred(m); errors.Is(err, ErrStateLost) {
		return nil, fmt.Errorf("%w: that of %q died with an earlier process; load the model to start afresh", err, name)
	} else if err != nil {
		return nil, unavailable(name, err)
	}
	versions := slices.DeleteFunc(m.offered(), func(v *version) bool { return number != "" && number != v.String() })
	if len(versions) == 0 {
		return nil, fmt.Errorf("%w: %q has no version %.32q that is served", manager.ErrNotFound, name, number)
	}
	if i := slices.IndexFunc(versions, (*version).usable); i >= 0 {
		return versions[i], nil
	}
	return versions[0], unavailable(name, versions[0].problem())
}

// find is resolve, with a look at the folder before it gives up.
func (s *Service) find(name, number string) (v *version, err error) {
	for looked := false; ; looked = true {
		s.mu.Lock()
		v, err = s.resolve(name, number)
		s.mu.Unlock()
		if err == nil || looked || isAny(err, errUnloaded, ErrStateLost, manager.ErrClosed) {
			return v, err
		}
		s.refresh(name, hurried)
	}
}

// unwanted reports whether a version should leave the engine. One that a higher version has displaced stays until that
// has been opened, and takes its place again if it turns out bad. s.mu is held.
func (s *Service) unwanted(v *version) bool {
	m := v.model
	if v.gone || s.unloaded[m.name] {
		return true
	}
	offered := m.offered()
	return !slices.Contains(offered, v) && (m.config.GetVersionPolicy().GetLatest() == nil ||
		slices.ContainsFunc(offered, func(heir *version) bool { return heir.served != nil }))
}

// prune starts to close the versions that are unwanted, and forgets those that have gone. s.mu is held.
func (s *Service) prune(m *model) {
	m.versions = slices.DeleteFunc(m.versions, func(v *version) bool {
		if v.served != nil && s.unwanted(v) {
			s.start(v, &v.closing, s.retire)
		}
		return v.gone && v.served == nil && v.opening == nil && v.closing == nil
	})
}
