package oip_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
)

// healthOnly panics in every other method.
type healthOnly struct{ oip.Engine }

func (healthOnly) Health() error { return nil }

func TestTheEngineIsLeftAloneUntilARequest(t *testing.T) {
	dir := t.TempDir()
	configured(t, "echo", "max_batch_size: 1").Write(t, dir)
	service, err := oip.New(healthOnly{}, dir, oip.Options{})
	require.NoError(t, err)
	s := &server{Service: service}
	files{"m/2/model.pt": oiptest.Model(t, "echo"), "a.b.pt": oiptest.Model(t, "echo"), "notes.txt": nil, ".a.pt": nil}.Write(t, dir)
	scan(t, s)
	assert.NoError(t, s.Ready())
	assert.NoError(t, s.ModelReady("m", "2"))
	assert.Equal(t, []string{"a.b 1 READY", "m 2 READY"}, index(s))
	assert.NoError(t, s.Unload(t.Context(), "m"))
	assert.NoError(t, os.Remove(dir+"/a.b.pt"))
	scan(t, s)
	assert.Equal(t, []string{"m 2 UNAVAILABLE"}, index(s))
	assert.NoError(t, s.Close())
	assert.ErrorIs(t, s.Ready(), manager.ErrClosed)

	_, err = oip.New(healthOnly{}, dir+"/missing", oip.Options{})
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestNamesCannotLeaveTheFolder(t *testing.T) {
	s := start(t, files{"../outside.pt": oiptest.Model(t, "echo"), "../1/model.pt": oiptest.Model(t, "echo"), "a/b.pt": oiptest.Model(t, "echo")})
	for _, name := range []string{"../outside", "..", ".", "", "a/b", "a/../../outside", filepath.Dir(s.Dir) + "/outside", "a\x00"} {
		_, err := infer(t, s, name, fp32("x", []float32{1}))
		assert.ErrorIs(t, err, manager.ErrNotFound, name)
		assert.ErrorIs(t, s.Load(t.Context(), name), manager.ErrNotFound, name)
	}
	assert.Empty(t, index(s))
}

func TestBadFilesShowTheirReasonsAndStopNothing(t *testing.T) {
	good := newNet(t, 1, false)
	s := start(t, files{"good.pt": good.file})
	for _, refusal := range fixture.Refusals(t) {
		if info, err := os.Stat(refusal.Path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		require.NoError(t, os.Symlink(refusal.Path, s.Dir+"/bad.pt"))
		age(t, refusal.Path)
		_, err := s.Infer(t.Context(), good.request("bad", ""))
		assert.ErrorIs(t, err, oip.ErrUnavailable, refusal.Name)
		assert.Equal(t, []string{"bad 1 UNAVAILABLE", "good 1 READY"}, index(s), refusal.Name)
		assert.Contains(t, s.Index(false)[0].Reason, refusal.Cause)
		good.answers(t, s, "good", "")
		require.NoError(t, os.Remove(s.Dir+"/bad.pt"))
	}
	files{"bad.pt": good.file}.Write(t, s.Dir)
	good.answers(t, s, "bad", "")
}

func TestVersionPolicies(t *testing.T) {
	nets := map[string]net{"1": newNet(t, 1, false), "2": newNet(t, 2, false), "10": newNet(t, 10, false)}
	s := start(t, files{"m/1/model.pt": nets["1"].file, "m/2/model.pt": nets["2"].file, "m/10/model.pt": nets["10"].file})
	for _, c := range []struct {
		policy string
		served []string
	}{
		{"", []string{"10"}},
		{"all {}", []string{"1", "2", "10"}},
		{"latest {num_versions: 2}", []string{"2", "10"}},
		{"specific {versions: [1, 2]}", []string{"1", "2"}},
		{"", []string{"10"}},
	} {
		files{"m/config.pbtxt": []byte("version_policy {" + c.policy + "}")}.Write(t, s.Dir)
		require.NoError(t, s.Load(t.Context(), "m"))
		assert.Len(t, registered(s), len(c.served))
		for version, n := range nets {
			if slices.Contains(c.served, version) {
				n.answers(t, s, "m", version)
			} else {
				assert.ErrorIs(t, s.ModelReady("m", version), manager.ErrNotFound)
			}
		}
		highest := c.served[len(c.served)-1]
		assert.Equal(t, highest, nets[highest].answers(t, s, "m", "").Version)
		metadata, err := s.ModelMetadata(t.Context(), "m", "")
		require.NoError(t, err)
		assert.Equal(t, c.served, metadata.Versions)
	}
}

func TestANewVersionTakesOverOnlyIfItIsSound(t *testing.T) {
	first, second := newNet(t, 1, true), newNet(t, 2, true)
	s := start(t, files{"m/1/model.pt": first.file})
	require.Equal(t, 1, first.count(t, s, "m"))
	for i, bad := range [][]byte{second.file[:len(second.file)/2], second.damaged()} {
		files{"m/2/model.pt": bad}.Write(t, s.Dir)
		scan(t, s)
		assert.Equal(t, 2+i, first.count(t, s, "m"))
		assert.Equal(t, []string{"m 1 READY", "m 2 UNAVAILABLE"}, index(s))
	}
	files{"m/2/model.pt": second.file}.Write(t, s.Dir)
	scan(t, s)
	assert.Equal(t, 1, second.count(t, s, "m"))
	eventually(t, func() bool { return slices.Equal(registered(s), []string{"m/2"}) })

	require.NoError(t, os.RemoveAll(s.Dir+"/m"))
	scan(t, s)
	assert.ErrorIs(t, s.ModelReady("m", ""), manager.ErrNotFound)
	assert.Empty(t, index(s))
	eventually(t, func() bool { return len(registered(s)) == 0 && !s.HoldsState() })
}

func TestABadChangeLeavesTheOldModelServing(t *testing.T) {
	old := newNet(t, 1, false)
	s := start(t, files{"m/1/model.pt": old.file})
	old.answers(t, s, "m", "")
	files{"m/1/next": newNet(t, 2, false).damaged()}.Write(t, s.Dir)
	require.NoError(t, os.Rename(s.Dir+"/m/1/next", s.Dir+"/m/1/model.pt"))
	check := func(cause string) {
		scan(t, s)
		old.answers(t, s, "m", "")
		assert.Equal(t, []string{"m 1 READY"}, index(s))
		assert.Contains(t, s.Index(false)[0].Reason, cause)
		assert.ErrorContains(t, s.Load(t.Context(), "m"), cause)
	}
	check("damaged")
	files{"m/1/model.pt": old.file, "m/config.pbtxt": []byte("input {")}.Write(t, s.Dir)
	check("config.pbtxt")
}

func TestStateOutlivesAllButNewContent(t *testing.T) {
	n := newNet(t, 1, true)
	s := start(t, files{"m/1/model.pt": n.file})
	path := s.Dir + "/m/1/model.pt"
	require.Equal(t, 1, n.count(t, s, "m"))
	for i, change := range []func(){
		func() { age(t, path) },
		func() { files{"m/1/model.pt": n.file}.Write(t, s.Dir) },
		func() { files{"m/config.pbtxt": []byte("max_batch_size: 4")}.Write(t, s.Dir) },
		func() { require.NoError(t, s.Load(t.Context(), "m")) },
		func() {
			require.NoError(t, os.Remove(path))
			require.NoError(t, s.Scan())
			files{"m/1/model.pt": n.file}.Write(t, s.Dir)
		},
		func() {
			require.NoError(t, os.Rename(s.Dir, s.Dir+".away"))
			require.Error(t, s.Scan())
			require.Error(t, s.Scan())
			require.NoError(t, os.Rename(s.Dir+".away", s.Dir))
		},
	} {
		change()
		scan(t, s)
		require.Equal(t, 2+i, n.count(t, s, "m"))
	}
	assert.EqualValues(t, 1, s.Engine.Registers.Load())

	other := newNet(t, 2, true)
	files{"m/1/model.pt": other.file}.Write(t, s.Dir)
	scan(t, s)
	assert.Equal(t, 1, other.count(t, s, "m"))
}

func TestKubernetesVolumes(t *testing.T) {
	s, kept := start(t, nil), newNet(t, 3, true)
	for i, stamp := range []string{"..2026_01", "..2026_02"} {
		n := newNet(t, uint64(i), false)
		files{stamp + "/flat.pt": n.file, stamp + "/m/1/model.pt": kept.file}.Write(t, s.Dir)
		require.NoError(t, os.Symlink(stamp, s.Dir+"/..data_tmp"))
		require.NoError(t, os.Rename(s.Dir+"/..data_tmp", s.Dir+"/..data"))
		if i == 0 {
			require.NoError(t, os.Symlink("..data/flat.pt", s.Dir+"/flat.pt"))
			require.NoError(t, os.Symlink("..data/m", s.Dir+"/m"))
		} else {
			require.NoError(t, os.RemoveAll(s.Dir+"/..2026_01"))
		}
		scan(t, s)
		assert.Equal(t, []string{"flat 1 READY", "m 1 READY"}, index(s))
		n.answers(t, s, "flat", "")
		assert.Equal(t, i+1, kept.count(t, s, "m"))
	}
}

func TestACallWaitsForAFileThatIsBeingOverwritten(t *testing.T) {
	old, next := newNet(t, 1, false), newNet(t, 2, false)
	s := start(t, files{"m.pt": old.file})
	old.answers(t, s, "m", "")
	require.NoError(t, s.Engine.Evict(t.Context(), "m"))
	files{"m.pt": next.file[:100]}.Write(t, s.Dir)
	attempts := 0
	s.Engine.BeforeInfer = func() error {
		if attempts++; attempts == 6 { // more than a file that is merely bad gets
			files{"m.pt": next.file}.Write(t, s.Dir)
		} else if attempts < 6 {
			return os.Chtimes(s.Dir+"/m.pt", time.Now(), time.Now())
		}
		return nil
	}
	next.answers(t, s, "m", "")
}

func TestNoCallFailsWhileModelsChange(t *testing.T) {
	nets := []net{newNet(t, 1, false), newNet(t, 2, false), newNet(t, 3, false), newNet(t, 4, false)}
	s := oiptest.Start(t, files{"flat.pt": nets[0].file, "m/0/model.pt": nets[0].file}, oip.Options{PollInterval: time.Millisecond})
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var seen [2]atomic.Int64
	for i := range 4 {
		name := []string{"flat", "m"}[i%2]
		clients.Go(func() {
			for ctx.Err() == nil {
				response, err := s.Infer(t.Context(), nets[0].request(name, ""))
				if !assert.NoError(t, err) {
					stop()
					return
				}
				which := slices.IndexFunc(nets, func(n net) bool { return n.gave(response) == nil })
				assert.GreaterOrEqual(t, which, 0)
				seen[i%2].Store(int64(which))
				_ = s.Engine.Evict(ctx, "flat") // so that calls need the file
			}
		})
	}
	for i := 1; i < 20; i++ {
		which := i % len(nets)
		files{"flat.pt": nets[which].file, fmt.Sprintf("m/%d/model.pt", i): nets[which].file}.Write(t, s.Dir)
		eventually(t, func() bool {
			return ctx.Err() != nil || seen[0].Load() == int64(which) && seen[1].Load() == int64(which)
		})
	}
}
