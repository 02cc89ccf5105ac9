// Package archive reads TorchScript files, which are zip archives, without
// libtorch. It says what a file is when it is not a model, finds the weights,
// and reads them quickly with the CRC checks that libtorch leaves out.
//
// The file is read, never mapped: torch.jit.save rewrites a file in place, and
// a mapping would then change under a running model or raise SIGBUS. Here the
// same event is an [ErrChanged] from the next read.
//
// An archive may have up to 1,048,576 entries. Its records may expand to 16 GiB
// plus 100 times the size of the file, of which 1 GiB may be code and pickles.
package archive

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	// ErrFormat means that the file is not a whole TorchScript archive.
	ErrFormat = errors.New("not a TorchScript model")
	// ErrCorrupt means that a record is not what was saved.
	ErrCorrupt = errors.New("model file is damaged")
	// ErrChanged means that the file was written to after it was opened.
	ErrChanged = errors.New("model file changed after it was opened")
)

// A Record is one file inside an archive.
type Record struct {
	Name     string // as libtorch names it, without the top folder: "data/0"
	Offset   int64  // where its bytes start in the file
	Size     int64  // its length, uncompressed
	Packed   int64  // its length in the file
	CRC      uint32 // of the uncompressed bytes
	Stored   bool   // not compressed
	Constant bool   // a tensor under constants/
}

// An Archive is an open TorchScript file. Any goroutine may use it.
type Archive struct {
	path       string
	file       *os.File
	opened     os.FileInfo
	tensors    []Record
	deferrable bool
}

// Open reads the directory of the TorchScript file at path and checks its code
// and pickles, but reads no weights. The file stays open until [Archive.Close],
// so renaming, replacing or deleting the path does not affect the Archive.
func Open(path string) (*Archive, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	a := &Archive{path: path, file: file}
	if err := a.load(); err != nil {
		file.Close()
		return nil, err
	}
	return a, nil
}

func (a *Archive) load() (err error) {
	if a.opened, err = a.file.Stat(); err != nil {
		return err
	}
	if err := a.requireZip(); err != nil {
		return err
	}
	records, err := a.readDirectory()
	if err != nil {
		return err
	}
	if err := a.requireTorchScript(records); err != nil {
		return err
	}
	var others []Record
	for _, r := range records {
		if r.isTensor() {
			a.tensors = append(a.tensors, r)
		} else {
			others = append(others, r)
		}
	}
	a.deferrable, err = a.inspect(others)
	return err
}

// Path returns the path that was opened.
func (a *Archive) Path() string { return a.path }

// File returns the open file, which the Archive owns. Read it by offset.
func (a *Archive) File() *os.File { return a.file }

// Size returns the length of the file when it was opened.
func (a *Archive) Size() int64 { return a.opened.Size() }

// Tensors returns the records under data/ and constants/, one for each tensor
// storage, in order of offset.
func (a *Archive) Tensors() []Record { return slices.Clone(a.tensors) }

// Deferrable reports whether libtorch can load the model without looking at the
// bytes of the data/ records, so that they can be filled in afterwards.
func (a *Archive) Deferrable() bool { return a.deferrable }

// ReadAhead asks the kernel to start reading the file into its cache.
func (a *Archive) ReadAhead() {
	_ = unix.Fadvise(int(a.file.Fd()), 0, 0, unix.FADV_WILLNEED) // only a hint
}

// Unchanged returns [ErrChanged] if the file's size or modification time is not
// what it was when opened.
func (a *Archive) Unchanged() error {
	now, err := a.file.Stat()
	if err != nil {
		return err
	}
	if now.Size() != a.opened.Size() || !now.ModTime().Equal(a.opened.ModTime()) {
		return fmt.Errorf("%s: %w; load it again, and in future save to a new file and rename that into place",
			a.path, ErrChanged)
	}
	return nil
}

// Close closes the file. Later reads fail, and later calls to Close do nothing.
func (a *Archive) Close() error {
	if err := a.file.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// refuse returns an ErrFormat. The message gives the cause and then the cure.
func (a *Archive) refuse(format string, args ...any) error {
	return fmt.Errorf("%s: %w: %s", a.path, ErrFormat, fmt.Sprintf(format, args...))
}

// damaged explains why a record could not be read as the directory describes it.
func (a *Archive) damaged(name string, cause error) error {
	if changed := a.Unchanged(); errors.Is(changed, ErrChanged) {
		return fmt.Errorf("reading record %s of %w", name, changed)
	}
	if _, failedRead := errors.AsType[*os.PathError](cause); failedRead {
		return fmt.Errorf("reading record %s: %w", name, cause)
	}
	return fmt.Errorf("%s: %w: record %s: %w; copy or export the model again", a.path, ErrCorrupt, name, cause)
}
