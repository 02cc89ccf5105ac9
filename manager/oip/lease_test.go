package oip_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/manager/oip/internal/oiptest"
)

func TestAFloodOfOneSizeLeavesRoomForSmallerRequests(t *testing.T) {
	const total = 4 << 20
	s := oiptest.Start(t, nil, oip.Options{MaxRequestBytes: 1 << 20, MaxInFlightBytes: total})
	for _, size := range []int{1 << 20, 100 << 10, 1 << 10} {
		var flood []*oip.Lease
		for lease := s.Lease(); lease.Grow(size) == nil; lease = s.Lease() {
			flood = append(flood, lease)
		}
		assert.Less(t, len(flood)*size, total)
		assert.Greater(t, len(flood)*size, total/2)
		assert.ErrorIs(t, s.Lease().Grow(size), oip.ErrBusy)
		assert.False(t, s.Full(size/20))
		for _, lease := range flood {
			lease.Release(true)
		}
	}
	assert.ErrorIs(t, s.Lease().Grow(total), oip.ErrRequestTooLarge)

	data, err := s.Lease().Read(bytes.NewReader(make([]byte, 1<<20)), -1)
	require.NoError(t, err)
	assert.Len(t, data, 1<<20)
	_, err = s.Lease().Read(bytes.NewReader(make([]byte, 1<<20+1)), -1)
	assert.ErrorIs(t, err, oip.ErrRequestTooLarge)

	_, err = oip.New(s.Engine, s.Dir, oip.Options{MaxInFlightBytes: total})
	assert.ErrorIs(t, err, manager.ErrConfig)
}

func TestAResponseWithNoRoomIsDroppedUnlessItsCallWroteState(t *testing.T) {
	const total = 4 << 20
	plain, counter := newNet(t, 1, false), newNet(t, 2, true)
	s := oiptest.Start(t, files{"plain.pt": plain.file, "counter.pt": counter.file},
		oip.Options{MaxRequestBytes: 1 << 20, MaxInFlightBytes: total})
	response, huge := plain.answers(t, s, "plain", ""), s.Lease()
	require.NoError(t, huge.Keep(response, 100*total))
	assert.ErrorIs(t, s.Lease().Keep(response, total/2), oip.ErrBusy)
	assert.NoError(t, s.Lease().Keep(counter.answers(t, s, "counter", ""), total/2))
	huge.Release(true)
	require.NoError(t, huge.Keep(response, total), "too late to take room")
	assert.NoError(t, s.Lease().Keep(response, total/2))
}
