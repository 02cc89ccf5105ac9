package archive

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
)

const (
	cureExport  = "export the model with torch.jit.save(torch.jit.trace(model, example), path), or with torch.jit.script"
	cureWeights = "build the model in Python, load the weights into it, then " + cureExport
	cureSource  = "go back to the PyTorch module and " + cureExport

	// legacyMagic is the pickled number that torch.save wrote first before PyTorch 1.6.
	legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
)

// requireZip refuses anything but a zip archive, saying what it is if it can.
func (a *Archive) requireZip() error {
	switch {
	case a.opened.IsDir():
		return a.refuse("it is a directory; name the .pt file in it, or if there is none, %s", cureExport)
	case !a.opened.Mode().IsRegular():
		return a.refuse("it is a pipe or a device, and weights must be read more than once; copy it to a file")
	case a.Size() == 0:
		return a.refuse("the file is empty; copy or export it again")
	}
	buffer := make([]byte, 64)
	n, err := a.file.ReadAt(buffer, 0)
	if err != nil && err != io.EOF {
		return err
	}
	head := string(buffer[:n])
	at := func(offset int, magic string) bool { return strings.HasPrefix(head[min(offset, n):], magic) }
	switch {
	case at(0, "PK\x03\x04"), at(0, "PK\x05\x06"):
		return nil
	case at(0, "version https://git-lfs"):
		return a.refuse("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
	case at(0, "\x80") && strings.Contains(head, legacyMagic):
		return a.refuse("it is a state_dict or a pickled module in torch.save's legacy format; %s", cureWeights)
	case at(4, "\x00\x00\x00\x00{"): // the upper half of the header's length, then its JSON
		return a.refuse("it is a safetensors file, which has weights but no code; %s", cureWeights)
	case at(4, "PTMF"):
		return a.refuse("it is a flatbuffer for PyTorch Mobile; %s", cureSource)
	case at(0, "GGUF"):
		return a.refuse("it is a GGUF file; %s", cureSource)
	case at(0, "\x1f\x8b"):
		return a.refuse("it is compressed with gzip; unpack it first")
	case looksLikeONNX(head), strings.EqualFold(filepath.Ext(a.path), ".onnx"):
		return a.refuse("it is an ONNX model; %s", cureSource)
	case at(0, "\x80") && n > 1 && head[1] <= 5:
		return a.refuse("it is a Python pickle; %s", cureWeights)
	case strings.HasPrefix(strings.TrimSpace(head), "<"):
		return a.refuse("it is a web page, as a failed download leaves; download the file itself")
	}
	return a.refuse("it is not a zip archive (it starts with %q); %s", head[:min(n, 8)], cureExport)
}

// looksLikeONNX matches a protocol buffer that starts with a small field 1
// (ir_version) and goes on with another of ModelProto's fields.
func looksLikeONNX(head string) bool {
	return len(head) > 2 && head[0] == 0x08 && head[1] < 0x20 && strings.IndexByte("\x12\x1a\x22\x28\x32\x3a\x42", head[2]) >= 0
}

// requireTorchScript refuses the other zip archives that PyTorch writes. It goes
// by names before any CRC is checked, since torch.save can be told to leave
// CRCs out (torch.serialization.set_crc32_options). torch.jit.save cannot.
func (a *Archive) requireTorchScript(records []Record) error {
	has := func(prefix string) bool {
		return slices.ContainsFunc(records, func(r Record) bool { return strings.HasPrefix(r.Name, prefix) })
	}
	switch {
	case has("data.pkl") && has("constants.pkl") && has("code/"):
		return nil
	case has("archive_format"), has("serialized_exported_program"), has("data/aotinductor/"):
		return a.refuse("it is a .pt2 package from torch.export or AOTInductor; %s", cureSource)
	case has(".data/extern_modules"):
		return a.refuse("it is a torch.package archive, which needs Python; %s", cureSource)
	case has("model.json"):
		return a.refuse("it is in the format of PyTorch 1.2 or older, which libtorch no longer reads; %s", cureSource)
	case has("code/"), has("constants.pkl"):
		return a.refuse("it lacks one of data.pkl, constants.pkl and code/; export it again")
	case has("data.pkl"):
		return a.refuse("it is a state_dict or a pickled module from torch.save, which has no code; %s", cureWeights)
	}
	return a.refuse("it is a zip archive of something else; if it contains a model, unzip it")
}
