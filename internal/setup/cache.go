package setup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// lockPoll is how often a waiter tries a lock again. A blocking flock could not honour a context.
const lockPoll = 50 * time.Millisecond

func cacheDir() (string, error) {
	if dir := os.Getenv("TORCHMEM_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", &Problem{What: "there is no cache folder: " + err.Error(), Cure: "set TORCHMEM_CACHE"}
	}
	return filepath.Join(dir, "torchmem"), nil
}

// shimPath returns where the shim built from source against torch belongs.
func (h *host) shimPath(source fs.FS, torch *Libtorch) (string, error) {
	// Size and time stand in for the libraries' hundreds of megabytes.
	parts := []string{torch.Dir, torch.Version}
	for _, name := range []string{"libtorch_cpu.so", "libc10.so", "libtorch_cuda.so"} {
		parts = append(parts, stamp(torch.lib(name)))
	}
	if sanitized() {
		parts = append(parts, "asan")
	}
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(source, name)
		parts = append(parts, name, string(data))
		return err
	})
	if err != nil {
		return "", fmt.Errorf("read the shim's source: %w", err)
	}
	return filepath.Join(h.cache, "shims", "libtorchmem-"+digest(parts)+".so"), nil
}

// locked calls work while it holds the lock on path, a file or folder of the cache, against all other processes.
func (h *host) locked(ctx context.Context, path string, work func() error) error {
	lock, err := openLock(path + ".lock")
	if err != nil {
		return &Problem{What: "the cache is not writable: " + err.Error(), Cure: "set TORCHMEM_CACHE to a folder that is"}
	}
	defer lock.Close()
	if err := h.acquire(ctx, lock); err != nil {
		return err
	}
	return work()
}

func openLock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
}

// acquire locks the file until it is closed or the process ends.
func (h *host) acquire(ctx context.Context, lock *os.File) error {
	for first := true; ; first = false {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("flock "+lock.Name(), err)
		}
		if first {
			h.progress("waiting for another process to finish setting up")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func digest(parts []string) string {
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}

// stamp returns a string that changes when the file or folder at path changes, appears or goes. It drops fractions
// of a second, as container image layers do.
func stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().Unix())
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// glob returns the paths under dir that match pattern. Unlike [filepath.Glob], it takes dir literally.
func glob(dir, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(dir), pattern) // fails only on a malformed pattern
	for i, match := range matches {
		matches[i] = filepath.Join(dir, match)
	}
	return matches
}
