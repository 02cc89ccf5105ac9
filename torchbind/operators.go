package torchbind

// #include "bridge.h"
import "C"

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LoadOperators opens a library of custom operators, such as torchvision's _C.so, for models loaded afterwards.
func LoadOperators(path string) error {
	if err := ensureInit(); err != nil {
		return err
	}
	err := openLibrary(path)
	// PyTorch's build tools link every extension to its Python bindings, used or not, and those cannot be loaded without
	// an interpreter. An empty library of that name satisfies an extension that does not use them.
	if err != nil && strings.Contains(err.Error(), pythonBindings) {
		if err = standInForPython(); err == nil {
			err = openLibrary(path)
		}
	}
	if err != nil {
		return fmt.Errorf("loading operators: %w; the library must be built for this libtorch, and must not need Python", err)
	}
	return nil
}

func openLibrary(path string) error {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	return check(C.tm_load_operators(name))
}

const pythonBindings = "libtorch_python.so"

var standInForPython = sync.OnceValue(func() error {
	fd, err := unix.MemfdCreate(pythonBindings, unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), pythonBindings)
	defer file.Close()
	if _, err := file.Write(emptyLibrary(pythonBindings)); err != nil {
		return err
	}
	return openLibrary(fmt.Sprint("/proc/self/fd/", fd))
})

// emptyLibrary is a shared object that has a name and nothing else.
func emptyLibrary(name string) []byte {
	var l struct {
		Header   elf.Header64
		Segments [3]elf.Prog64
		Dynamic  [6]elf.Dyn64
		Symbols  [1]elf.Sym64
		Strings  [64]byte
	}
	copy(l.Strings[1:], name)
	l.Header = elf.Header64{
		Type: uint16(elf.ET_DYN), Version: uint32(elf.EV_CURRENT),
		Machine: uint16(map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]),
		Ehsize:  uint16(unsafe.Sizeof(l.Header)), Phoff: uint64(unsafe.Offsetof(l.Segments)),
		Phentsize: uint16(unsafe.Sizeof(l.Segments[0])), Phnum: uint16(len(l.Segments)),
	}
	copy(l.Header.Ident[:], elf.ELFMAG+string([]byte{byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)}))
	segment := func(kind elf.ProgType, at, size uintptr) elf.Prog64 {
		return elf.Prog64{Type: uint32(kind), Flags: uint32(elf.PF_R | elf.PF_W), Align: uint64(os.Getpagesize()),
			Off: uint64(at), Vaddr: uint64(at), Filesz: uint64(size), Memsz: uint64(size)}
	}
	l.Segments = [...]elf.Prog64{
		segment(elf.PT_LOAD, 0, unsafe.Sizeof(l)),
		segment(elf.PT_DYNAMIC, unsafe.Offsetof(l.Dynamic), unsafe.Sizeof(l.Dynamic)),
		segment(elf.PT_GNU_STACK, 0, 0),
	}
	l.Dynamic = [6]elf.Dyn64{
		{Tag: int64(elf.DT_SONAME), Val: 1},
		{Tag: int64(elf.DT_STRTAB), Val: uint64(unsafe.Offsetof(l.Strings))},
		{Tag: int64(elf.DT_STRSZ), Val: uint64(len(l.Strings))},
		{Tag: int64(elf.DT_SYMTAB), Val: uint64(unsafe.Offsetof(l.Symbols))},
		{Tag: int64(elf.DT_SYMENT), Val: elf.Sym64Size},
	}
	var image bytes.Buffer
	_ = binary.Write(&image, binary.LittleEndian, &l) // a buffer takes any fixed-size value
	return image.Bytes()
}
