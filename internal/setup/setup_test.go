package setup

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func readyMachine(t *testing.T) *machine {
	m := newMachine(t)
	m.toolchain()
	t.Setenv("LIBTORCH", m.libtorch("libtorch", 12))
	return m
}

func TestConcurrentCallersShareOneBuild(t *testing.T) {
	m := readyMachine(t)
	var group errgroup.Group
	for range 8 {
		group.Go(func() error {
			path, err := Shim(t.Context(), fakeSource, Options{})
			assert.FileExists(t, path)
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.Len(t, m.calls("make"), 1)
	assert.Empty(t, glob(m.cache, "shims/*.build"))
}

func TestCachedShimNeedsNoToolsAndIsSilent(t *testing.T) {
	readyMachine(t)
	built, err := Shim(t.Context(), fakeSource, Options{})
	require.NoError(t, err)

	t.Setenv("PATH", "")
	cached, err := Shim(t.Context(), fakeSource, Options{Progress: func(step string) { t.Error(step) }})
	require.NoError(t, err)
	assert.Equal(t, built, cached)
}

func TestChangedSourceOrLibtorchRebuilds(t *testing.T) {
	m := readyMachine(t)
	edited := maps.Clone(fakeSource)
	edited["csrc/a.cpp"] = &fstest.MapFile{Data: []byte("int b;")}
	paths := map[string]bool{}
	build := func(source fstest.MapFS) {
		path, err := m.shim(t.Context(), source)
		require.NoError(t, err)
		paths[path] = true
	}
	build(fakeSource)
	build(edited)
	m.write("libtorch/lib/libtorch_cpu.so", "upgraded in place")
	build(edited)
	assert.Len(t, paths, 3)
}

func TestFailedBuildShowsBothEndsOfTheOutputAndIsNotCached(t *testing.T) {
	m := readyMachine(t)
	m.program("bin/make", "make", `: >"$2/libtorchmem.so"; echo first error; seq 500; echo last words; exit 1`)
	_, err := m.shim(t.Context(), fakeSource)
	require.ErrorContains(t, err, "first error")
	require.ErrorContains(t, err, "last words")
	assert.Less(t, len(err.Error()), 500)
	assert.Empty(t, glob(m.cache, "shims/*.so"))

	m.toolchain()
	_, err = m.shim(t.Context(), fakeSource)
	assert.NoError(t, err)
}

func TestContextEndsABuildAndAWaitForOne(t *testing.T) {
	m := readyMachine(t)
	m.program("bin/make", "make", "exec sleep 60")
	building, stop := context.WithCancel(t.Context())
	defer stop()
	var builder errgroup.Group
	builder.Go(func() error {
		_, err := m.shim(building, fakeSource)
		return err
	})
	require.Eventually(t, func() bool { return len(m.calls("make")) > 0 }, time.Minute, time.Millisecond)

	waiting, giveUp := context.WithCancel(t.Context())
	_, err := Shim(waiting, fakeSource, Options{Progress: func(string) { giveUp() }})
	require.ErrorIs(t, err, context.Canceled)
	stop()
	assert.ErrorIs(t, builder.Wait(), context.Canceled)
}

func TestPrebuiltShimSkipsEverything(t *testing.T) {
	m := newMachine(t)
	want := m.write("shim.so", "")
	t.Chdir(m.root)
	t.Setenv("LIBTORCH", "wrong")
	t.Setenv("TORCHMEM_SHIM", "shim.so")
	path, err := Shim(t.Context(), fakeSource, Options{})
	require.NoError(t, err)
	assert.Equal(t, want, path)
	assert.Empty(t, Diagnose(t.Context(), fakeSource).Problems)

	require.NoError(t, os.Remove(want))
	_, err = Shim(t.Context(), fakeSource, Options{})
	assert.ErrorContains(t, err, "TORCHMEM_SHIM")
}

func TestUnwritableCacheSaysWhatToSet(t *testing.T) {
	m := readyMachine(t)
	m.cache = filepath.Join(m.write("file", ""), "cache")
	_, err := m.shim(t.Context(), fakeSource)
	assert.ErrorContains(t, err, "TORCHMEM_CACHE")
}

func TestOldCMakeYieldsToTheOneBesideLibtorch(t *testing.T) {
	m := readyMachine(t)
	m.program("bin/cmake", "cmake version 3.10.2", "exit 1")
	_, err := m.shim(t.Context(), fakeSource)
	require.ErrorContains(t, err, "CMake 3.16 or newer")

	m.program("libtorch/bin/cmake", "cmake version 4.1.0", `mkdir -p "$4"`)
	_, err = m.shim(t.Context(), fakeSource)
	assert.NoError(t, err)
}
