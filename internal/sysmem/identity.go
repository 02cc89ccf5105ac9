package sysmem

import (
	"os"
	"sync"
	"syscall"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// hostNamespace is the fixed name of the kernel's first PID namespace.
const hostNamespace = "pid:[4026531836]"

// An identity finds this process in NVML's list.
//
// In a container, some drivers list the container's process IDs and others the host's. Among the host's, our own number
// may be a stranger's. So a match counts only if each listed ID is of a process that exists here.
type identity struct {
	pid    uint32
	onHost bool
	exists func(pid uint32) bool
}

var thisProcess = sync.OnceValue(func() identity {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return identity{uint32(os.Getpid()), namespace == hostNamespace, func(pid uint32) bool {
		return syscall.Kill(int(pid), 0) != syscall.ESRCH // signal 0 only asks
	}}
})

// among picks this process from all that use a device, MPS clients included. It must have a context there.
func (id identity) among(processes []nvml.ProcessInfo) (self nvml.ProcessInfo, found bool) {
	// NVML lists each process with a context, so a lone one is us. Under MPS the context is the server's, but then the
	// server and its clients make more than one.
	if len(processes) == 1 {
		return processes[0], true
	}
	matches := 0
	for _, process := range processes {
		if process.Pid == id.pid {
			self = process
			matches++
		} else if !id.onHost && !id.exists(process.Pid) {
			return self, false
		}
	}
	return self, matches == 1
}
