package oip_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
)

func TestUnloadedModelsWaitForLoad(t *testing.T) {
	n := newNet(t, 1, true)
	s := start(t, files{"m.pt": n.file})
	require.Equal(t, 1, n.count(t, s, "m"))
	require.NoError(t, s.Unload(t.Context(), "m"))
	assert.Empty(t, registered(s))
	assert.False(t, s.HoldsState())
	scan(t, s)
	_, err := s.Infer(t.Context(), n.request("m", ""))
	assert.ErrorIs(t, err, oip.ErrUnavailable)
	assert.Equal(t, "unloaded", s.Index(false)[0].Reason)
	assert.ErrorIs(t, s.Load(t.Context(), "m", "config"), oip.ErrUnsupported)

	require.NoError(t, s.Load(t.Context(), "m"))
	assert.Equal(t, manager.TierDevice, s.Engine.Stats().Models[0].Tier)
	assert.Equal(t, 1, n.count(t, s, "m"))
}

func TestMemoryOutlivesAProcess(t *testing.T) {
	counter, plain := newNet(t, 1, true), newNet(t, 2, false)
	folder := files{"called.pt": counter.file, "idle.pt": counter.file, "plain.pt": plain.file, "off.pt": plain.file}
	var saved []byte
	run := func(name string, process func(*testing.T, *server)) {
		t.Run(name, func(t *testing.T) {
			options := oip.Options{Remember: func(memory oip.Memory) { saved, _ = json.Marshal(memory) }}
			if saved != nil {
				require.NoError(t, json.Unmarshal(saved, &options.Memory))
			}
			process(t, oiptest.Start(t, folder, options))
		})
	}
	run("first", func(t *testing.T, s *server) {
		plain.answers(t, s, "plain", "")
		require.NoError(t, s.Load(t.Context(), "idle"))
		require.NoError(t, s.Unload(t.Context(), "off"))
		assert.False(t, s.HoldsState())
		s.Engine.BeforeInfer = func() error {
			assert.JSONEq(t, `{"held": ["called"], "unloaded": ["off"]}`, string(saved))
			return nil
		}
		counter.count(t, s, "called")
		assert.True(t, s.HoldsState())
	})
	run("second", func(t *testing.T, s *server) {
		assert.False(t, s.HoldsState())
		assert.Equal(t, []string{"called 1 UNAVAILABLE", "idle 1 READY", "off 1 UNAVAILABLE", "plain 1 READY"}, index(s))
		_, err := s.Infer(t.Context(), counter.request("called", ""))
		assert.ErrorIs(t, err, oip.ErrStateLost)
		require.NoError(t, s.Load(t.Context(), "off"))
		assert.JSONEq(t, `{"lost": ["called"]}`, string(saved))
	})
	run("third", func(t *testing.T, s *server) {
		assert.ErrorIs(t, s.ModelReady("called", ""), oip.ErrStateLost)
		require.NoError(t, s.Load(t.Context(), "called"))
		assert.JSONEq(t, `{}`, string(saved))
		assert.Equal(t, 1, counter.count(t, s, "called"))
		assert.JSONEq(t, `{"held": ["called"]}`, string(saved))
		files{"called.pt": plain.file}.Write(t, s.Dir)
		require.NoError(t, s.Load(t.Context(), "called"))
		assert.JSONEq(t, `{}`, string(saved))
	})
}
