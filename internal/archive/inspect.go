package archive

import (
	"bytes"
	"context"
	"strings"
)

const (
	// maxProgram bounds code and pickles, which libtorch holds in memory outside
	// any budget. Those of large traced models come to tens of MiB.
	maxProgram = 1 << 30
	// maxCheckedExtra keeps Open quick when large files ride along under extra/.
	// libtorch does not read them to load the model.
	maxCheckedExtra = 16 << 20
)

// inspect checks the records that are not tensors, and reports whether the
// model's weights can be deferred.
func (a *Archive) inspect(records []Record) (deferrable bool, err error) {
	var (
		searched           []Placement
		checked            []Record
		textSize, progSize int64
	)
	for _, r := range records {
		code := strings.HasPrefix(r.Name, "code/")
		switch {
		case r.Name == "data.pkl", r.Name == "byteorder", code && !strings.HasSuffix(r.Name, ".debug_pkl"):
			searched = append(searched, Placement{r, textSize})
			textSize += r.Size
			progSize += r.Size
		case r.Name == "constants.pkl", code:
			checked = append(checked, r)
			progSize += r.Size
		case r.Size <= maxCheckedExtra:
			checked = append(checked, r)
		}
	}
	if progSize > maxProgram {
		return false, a.refuse("its code and pickles come to %d MiB, and the limit is %d; "+
			"keep large data in tensors, and script long loops instead of tracing them", progSize>>20, maxProgram>>20)
	}
	text := make([]byte, textSize)
	if err := a.Plan(searched).Read(context.Background(), text, 0); err != nil {
		return false, err
	}
	if err := a.Verify(context.Background(), checked); err != nil {
		return false, err
	}
	for _, p := range searched {
		if readsWeights(p.Record.Name, text[p.At:p.At+p.Record.Size]) {
			return false, nil
		}
	}
	return true, nil
}

// readsWeights reports whether a record may make libtorch look at weights while
// it loads. It searches for text, so it can only err towards true.
func readsWeights(name string, content []byte) bool {
	switch name {
	case "byteorder": // any other order is swapped on load
		return string(content) != "little"
	case "data.pkl": // C++ classes, such as packed quantised weights, restore themselves
		return bytes.Contains(content, []byte("torch.classes")) || rebuildsSpecialTensor(content)
	}
	return bytes.Contains(content, []byte("__setstate__"))
}

// rebuildsSpecialTensor finds quantised, sparse and other tensors that are not
// plain views of a storage. A pickle names a function as "module\nname\n".
func rebuildsSpecialTensor(pickle []byte) bool {
	for {
		var found bool
		if _, pickle, found = bytes.Cut(pickle, []byte("\n_rebuild_")); !found {
			return false
		}
		if !bytes.HasPrefix(pickle, []byte("tensor_v2\n")) && !bytes.HasPrefix(pickle, []byte("tensor_v3\n")) {
			return true
		}
	}
}
