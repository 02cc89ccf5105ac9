package supervise

import (
	"cmp"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

func socketPair(kind int) ([]*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	return []*os.File{os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")}, nil
}

// duplicate is a socket's File method, but for one thing: that file's Fd makes the socket block, in every process.
func duplicate(socket syscall.Conn) (file *os.File, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return nil, cmp.Or(closed, err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// maxRights is the most descriptors that Linux takes in one message.
const maxRights = 253

// post puts connections into the mailbox, where the kernel keeps them open until someone collects them.
func post(mailbox *os.File, conns []*net.TCPConn) error {
	for batch := range slices.Chunk(conns, maxRights) {
		var files []*os.File
		var fds []int
		for _, conn := range batch {
			if file, err := duplicate(conn); err == nil {
				files, fds = append(files, file), append(fds, int(file.Fd()))
			}
			conn.Close()
		}
		err := unix.Sendmsg(int(mailbox.Fd()), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_DONTWAIT)
		if closeAll(files); err != nil {
			return os.NewSyscallError("sendmsg", err)
		}
	}
	return nil
}

// collect empties the mailbox.
func collect(mailbox *os.File) (conns []*net.TCPConn) {
	rights := make([]byte, unix.CmsgSpace(4*maxRights))
	for {
		n, size, _, _, err := unix.Recvmsg(int(mailbox.Fd()), []byte{0}, rights, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err != nil || n == 0 {
			return conns
		}
		messages, _ := unix.ParseSocketControlMessage(rights[:size])
		for _, message := range messages {
			fds, _ := unix.ParseUnixRights(&message)
			for _, fd := range fds {
				file := os.NewFile(uintptr(fd), "socket")
				if conn, err := net.FileConn(file); err == nil {
					conns = append(conns, conn.(*net.TCPConn))
				}
				file.Close()
			}
		}
	}
}
