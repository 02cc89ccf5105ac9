package archive

import (
	"archive/zip"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
)

const (
	// maxEntries is 100 times the tensors in the largest models.
	maxEntries = 1 << 20
	// Trained weights compress by less than 2 to 1 and pruned ones by about 10.
	// Zeros reach 1,000, which is what the allowance is for.
	maxExpansion       = 100
	expansionAllowance = 16 << 30

	flagEncrypted = 1
)

func (r Record) isTensor() bool { return r.Constant || strings.HasPrefix(r.Name, "data/") }

// readDirectory lists the archive's records in order of offset.
func (a *Archive) readDirectory() ([]Record, error) {
	// A damaged directory can give a negative offset. To the file that is an I/O error, and to a section a short read.
	directory, err := zip.NewReader(io.NewSectionReader(a.file, 0, a.Size()), a.Size())
	if _, failedRead := errors.AsType[*os.PathError](err); failedRead {
		return nil, err
	}
	// Names never become paths here, so an insecure one does no harm.
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, a.refuse("the archive is truncated or still being written: its %d bytes do not end in a zip directory; "+
			"copy or export it again", a.Size())
	}
	entries := directory.File
	if len(entries) == 0 {
		return nil, a.refuse("it is an empty zip archive; %s", cureExport)
	}
	if len(entries) > maxEntries {
		return nil, a.refuse("it has %d entries, and the limit is %d; merge small tensors or split the model",
			len(entries), maxEntries)
	}
	// Like libtorch, take the top folder from the first entry and ignore what is outside it.
	top, _, found := strings.Cut(entries[0].Name, "/")
	if !found {
		return nil, a.refuse("it is a zip archive whose entry %q is not in a folder; if it contains a model, unzip it, "+
			"and if it is a model zipped again, zip the model's top folder too", top)
	}
	var records []Record
	room := uint64(expansionAllowance + maxExpansion*a.Size())
	for _, entry := range entries {
		name, inside := strings.CutPrefix(entry.Name, top+"/")
		if !inside || strings.HasSuffix(entry.Name, "/") {
			continue
		}
		if entry.UncompressedSize64 > room {
			return nil, a.refuse("it expands past the limit of %d GiB plus %d times its own size; "+
				"if it is sound, zip it again without compression (zip -0)", expansionAllowance>>30, maxExpansion)
		}
		room -= entry.UncompressedSize64
		record, err := a.locate(name, entry)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	slices.SortFunc(records, func(x, y Record) int { return cmp.Compare(x.Offset, y.Offset) })
	return records, a.requireDistinct(records)
}

func (a *Archive) locate(name string, entry *zip.File) (Record, error) {
	if entry.Flags&flagEncrypted != 0 {
		return Record{}, a.refuse("record %s is encrypted; zip the model again without a password", name)
	}
	if entry.Method != zip.Store && entry.Method != zip.Deflate {
		return Record{}, a.refuse("record %s uses zip method %d, which libtorch cannot read; "+
			"zip the model again with deflate or no compression", name, entry.Method)
	}
	offset, err := entry.DataOffset()
	if err != nil {
		return Record{}, a.damaged(name, err)
	}
	r := Record{
		Name:     name,
		Offset:   offset,
		Size:     int64(entry.UncompressedSize64),
		Packed:   int64(entry.CompressedSize64),
		CRC:      entry.CRC32,
		Stored:   entry.Method == zip.Store,
		Constant: strings.HasPrefix(name, "constants/"),
	}
	if r.Packed < 0 || r.Packed > a.Size()-offset || r.Stored && r.Packed != r.Size {
		return Record{}, a.damaged(name, errors.New("the directory gives it an impossible length"))
	}
	return r, nil
}

// requireDistinct makes sure that a name and an offset each identify one record,
// so that libtorch cannot load other bytes than those checked here.
func (a *Archive) requireDistinct(records []Record) error {
	seen := make(map[string]bool, len(records))
	var end int64
	for _, r := range records {
		if seen[r.Name] {
			return a.refuse("it has two records named %s, as when a zip archive is appended to; export it again", r.Name)
		}
		if r.Offset < end {
			return a.damaged(r.Name, errors.New("it overlaps the record before it"))
		}
		seen[r.Name], end = true, r.Offset+r.Packed
	}
	return nil
}
