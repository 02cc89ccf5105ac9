package oip

import (
	"archive/zip"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/torchmem/torchmem/internal/archive"
	"github.com/torchmem/torchmem/manager/oip/pb"
)

const (
	extension    = ".pt"
	maxNameBytes = 255 - len(extension)
)

// validName keeps a name inside the folder. It also hides the ..data links of a Kubernetes volume, and the temporary
// files of rsync and editors.
func validName(name string) bool {
	return name != "" && name[0] != '.' && name != "lost+found" && len(name) <= maxNameBytes &&
		!strings.ContainsAny(name, "/\x00") && utf8.ValidString(name)
}

// A stamp changes whenever a file may have. It is zero for a file that is not there.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed int64
}

// stampOf follows links. Its error is for a file that may be there but cannot be seen.
func stampOf(path string) (stamp, error) {
	info, err := os.Stat(path)
	if absent(err) || err == nil && !info.Mode().IsRegular() {
		return stamp{}, nil
	} else if err != nil {
		return stamp{}, err
	}
	sys := info.Sys().(*syscall.Stat_t)
	return stamp{sys.Ino, sys.Size, sys.Mtim.Nano(), sys.Ctim.Nano()}, nil
}

func absent(err error) bool { return isAny(err, fs.ErrNotExist, syscall.ENOTDIR) }

// quietTime is how long a broken file must be left alone before it counts as bad, and not as half written.
const quietTime = time.Second

func (s stamp) fresh() bool { return time.Since(time.Unix(0, s.modified)).Abs() < quietTime }

// A file is one version of a model, as it is on disk.
type file struct {
	number int64
	key    string // the engine's name for it
	path   string
	stamp  stamp
	// sum identifies the content. It is zero if the file is bad, or was not read because its version is not served.
	sum    [sha256.Size]byte
	traced string // the datatype of the inputs that it was traced with, or empty
	err    error
}

// inspect reads a file's directory and code, without libtorch. The directory has a CRC for each record, so it tells
// new content from a touched file without reading the weights.
func (f file) inspect() file {
	f.sum = [sha256.Size]byte{}
	if f.stamp, f.err = stampOf(f.path); f.err != nil {
		return f
	}
	a, err := archive.Open(f.path)
	if f.err = err; err != nil {
		return f
	}
	defer a.Close()
	directory, err := zip.NewReader(a.File(), a.Size())
	if f.err = err; err != nil {
		return f
	}
	hash := sha256.New()
	for _, record := range directory.File {
		fmt.Fprintln(hash, record.Name, record.CRC32, record.CompressedSize64)
	}
	hash.Sum(f.sum[:0])
	f.traced = tracedDatatype(directory)
	return f
}

// A listing is what the folder holds under one name.
type listing struct {
	config      *pb.ModelConfig // the last sound one, if configErr is set
	configStamp stamp
	configErr   error
	files       []file // highest version first
}

func (l listing) empty() bool { return len(l.files) == 0 && l.configStamp == stamp{} }

func (l listing) same(other listing) bool {
	return l.configStamp == other.configStamp &&
		slices.EqualFunc(l.files, other.files, func(a, b file) bool { return a.key == b.key && a.stamp == b.stamp })
}

// list looks a name up, and reads only the files that have changed since the last listing.
func list(dir, name string, last listing) (listing, error) {
	l, folder := listing{config: defaultConfig}, filepath.Join(dir, name)
	entries, err := os.ReadDir(folder)
	if err != nil && !absent(err) {
		return l, err
	}
	if len(entries) > 0 {
		if err := l.readConfig(filepath.Join(folder, configFile), last); err != nil {
			return l, err
		}
	}
	for _, entry := range entries {
		if number, ok := parseVersion(entry.Name()); ok {
			path := filepath.Join(folder, entry.Name(), l.config.DefaultModelFilename)
			l.files = append(l.files, file{number: number, key: name + "/" + entry.Name(), path: path})
		}
	}
	if l.empty() {
		l.files = []file{{number: 1, key: name, path: folder + extension}}
	}
	slices.SortFunc(l.files, func(a, b file) int { return cmp.Compare(b.number, a.number) })
	return l, l.readFiles(last)
}

func parseVersion(text string) (int64, bool) {
	number, err := strconv.ParseInt(text, 10, 64)
	return number, err == nil && number >= 0 && strconv.FormatInt(number, 10) == text
}

func (l *listing) readConfig(path string, last listing) (err error) {
	if l.configStamp, err = stampOf(path); err != nil || l.configStamp == (stamp{}) {
		return err
	}
	l.config = cmp.Or(last.config, defaultConfig)
	if l.configStamp == last.configStamp && !unreadable(last.configErr) {
		l.configErr = last.configErr
	} else if config, err := readConfig(path); err != nil {
		l.configErr = fmt.Errorf("%s: %w", configFile, err)
	} else if !proto.Equal(config, l.config) {
		l.config = config
	}
	return nil
}

// unreadable tells a failure to read a file, which may pass, from a fault in its content.
func unreadable(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}

func (l *listing) readFiles(last listing) (err error) {
	known := make(map[string]file, len(last.files))
	for _, f := range last.files {
		known[f.path] = f
	}
	candidates, sound := l.files, 0
	l.files = nil
	for _, f := range candidates {
		if f.stamp, err = stampOf(f.path); err != nil {
			return err
		} else if f.stamp == (stamp{}) {
			continue
		}
		wanted := allows(l.config, f.number, sound)
		if old := known[f.path]; old.stamp == f.stamp && !unreadable(old.err) {
			f = old
		} else if wanted {
			f = f.inspect()
		}
		if wanted && f.err == nil {
			sound++
		}
		l.files = append(l.files, f)
	}
	return nil
}
