package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/torchmem/torchmem/manager/report"
	"github.com/torchmem/torchmem/manager/report/format"
)

// formatFlags name the files to make from a report. Call add, then check before measuring, then write.
type formatFlags struct{ html, pprof, snapshot string }

func (f *formatFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.html, "html", "", "write the report as one offline page to `FILE`")
	flags.StringVar(&f.pprof, "pprof", "", "write a profile for go tool pprof to `FILE`")
	flags.StringVar(&f.snapshot, "snapshot", "", "write a snapshot for PyTorch's memory viewer to `FILE`")
}

type reportFile struct {
	flag, path string
	encode     func(io.Writer, *report.Report) error
}

func (f *formatFlags) files() (files []reportFile) {
	for _, file := range []reportFile{
		{"--html", f.html, format.HTML}, {"--pprof", f.pprof, format.Pprof}, {"--snapshot", f.snapshot, format.Snapshot},
	} {
		if file.path != "" {
			files = append(files, file)
		}
	}
	return files
}

// check fails if a file could not be written, or would replace the input or another of the files.
func (f *formatFlags) check(input string) error {
	taken := map[string]string{resolved(input): "the input"}
	for _, file := range f.files() {
		path := resolved(file.path)
		if other, ok := taken[path]; ok {
			return fmt.Errorf("%s %s would overwrite %s", file.flag, file.path, other)
		}
		taken[path] = "the file of " + file.flag
		if isStream(file.path) {
			continue
		}
		pending, err := file.create()
		if err == nil {
			err = pending.Cleanup()
		}
		if err != nil {
			return file.failed(err)
		}
	}
	return nil
}

// write makes the files. Each appears whole or not at all, and one that fails does not stop the others.
func (f *formatFlags) write(r *report.Report) (err error) {
	for _, file := range f.files() {
		err = errors.Join(err, file.failed(file.write(r)))
	}
	return err
}

func (f reportFile) write(r *report.Report) error {
	var content bytes.Buffer
	if err := f.encode(&content, r); err != nil {
		return err
	}
	if isStream(f.path) {
		return os.WriteFile(f.path, content.Bytes(), 0o666)
	}
	pending, err := f.create()
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := content.WriteTo(pending); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// create opens a temporary file beside the one that it will replace.
func (f reportFile) create() (*renameio.PendingFile, error) {
	// A rename would succeed over a read-only file, and would find a folder only at the end.
	existing, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	switch {
	case err == nil:
		existing.Close()
	case !errors.Is(err, fs.ErrNotExist) || os.IsPathSeparator(f.path[len(f.path)-1]):
		return nil, err
	}
	path := resolved(f.path)
	return renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
}

// failed names the user's file in place of the temporary one.
func (f reportFile) failed(err error) error {
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("cannot write %s %s: %w", f.flag, f.path, err)
}

// isStream is true of a pipe or a device such as /dev/stdout, which must be written to and never replaced.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// resolved gives the absolute path of the file behind any links.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

func (a *app) renderCommand() *cobra.Command {
	var formats formatFlags
	cmd := &cobra.Command{
		Use:     "render REPORT.json",
		Short:   "Make the HTML page or the pprof profile from a saved report",
		Long:    "Make the HTML page or the pprof profile from a file that `torchmem report --json` wrote. Needs no libtorch.",
		Example: "  torchmem render resnet.json --html resnet.html",
		Args:    operands("REPORT.json"),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(formats.files()) == 0 {
				return errors.New("give --html FILE or --pprof FILE")
			}
			r, err := format.ReadFile(args[0])
			if err != nil {
				return err
			}
			if err := formats.check(args[0]); err != nil {
				return err
			}
			return formats.write(r)
		},
	}
	formats.add(cmd.Flags())
	cmd.Flag("snapshot").Hidden = true // it can only explain that the JSON lacks the events
	return cmd
}
