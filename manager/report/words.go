package report

import (
	"cmp"
	"fmt"
	"path"
	"strings"
)

// Size gives bytes in the unit that suits them, up to MiB.
func Size(bytes int64) string {
	switch magnitude := max(bytes, -bytes); {
	case magnitude < 1<<10:
		return fmt.Sprintf("%d bytes", bytes)
	case magnitude < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// Place gives the line with the file's name and folder, as in "models/resnet.py:146". Without one it gives the kind.
func (s Site) Place() string {
	if s.File == "" {
		return string(s.Kind)
	}
	folder, file := path.Split(strings.ReplaceAll(s.File, `\`, "/"))
	return fmt.Sprintf("%s:%d", path.Join(path.Base(folder), file), s.Line)
}

// String gives the place, the operator and the module.
func (s Site) String() string {
	switch {
	case s.Operator == "":
		return s.Place()
	case s.Module == "":
		return fmt.Sprintf("%s (%s)", s.Place(), s.Operator)
	}
	return fmt.Sprintf("%s (%s in %s)", s.Place(), s.Operator, s.Module)
}

// String says who asked, and who held the most.
func (o *OutOfMemory) String() string {
	var held int64
	var holders []string
	for i, site := range o.Holders {
		if held += site.Bytes; i < 3 {
			holders = append(holders, fmt.Sprintf("%s by %s", Size(site.Bytes), site))
		}
	}
	text := fmt.Sprintf("out of memory: %s asked for %s", o.Asked, Size(o.Asked.Bytes))
	if o.CapBytes > 0 {
		text += " under a cap of " + Size(o.CapBytes)
	}
	if held == 0 {
		return text
	}
	return fmt.Sprintf("%s, while %s was held: %s", text, Size(held), strings.Join(holders, ", "))
}

var labels = map[Kind]string{
	Cached: "cached blocks", Context: "CUDA context", Kernels: "kernels, handles", Optimiser: "optimiser state",
	GoRuntime: "Go heap",
}

// Label names a row of an [Account] for a reader.
func (r *Report) Label(kind Kind) string {
	if r.Device == "cpu" && kind == Context {
		return "library code"
	} else if r.Device == "cpu" && kind == Kernels {
		return "C heap, stacks"
	}
	return cmp.Or(labels[kind], string(kind))
}
