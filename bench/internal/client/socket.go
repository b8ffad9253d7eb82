package client

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A socket is a descriptor that never blocks, and of which Go's poller knows nothing.
type socket int

// duplicate returns a socket that outlives conn.
func duplicate(conn net.Conn) (socket, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var twin int
	closed := raw.Control(func(fd uintptr) { twin, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return socket(twin), cmp.Or(closed, os.NewSyscallError("dup", err))
}

// Read returns no bytes and no error if none have come.
func (s socket) Read(p []byte) (int, error) {
	switch n, err := unix.Read(int(s), p); {
	case errors.Is(err, unix.EAGAIN):
		return 0, nil
	case err != nil:
		return 0, os.NewSyscallError("read", err)
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

func (s socket) Close() error { return unix.Close(int(s)) }
