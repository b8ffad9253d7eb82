package outfile

import (
	"bytes"
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// Append adds a line to the file at path: all of it or none, on a line of its
// own, and on the disk before Append returns. Processes may share the file.
func Append(path string, line []byte) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	_ = unix.Flock(int(f.Fd()), unix.LOCK_EX) // where there are no locks, one appending write has to do
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	if !stat.Mode().IsRegular() {
		_, err = f.Write(line)
		return err
	}
	if line, err = continuation(path, stat.Size(), line); err != nil {
		return err
	}
	_, err = f.Write(line)
	if err = cmp.Or(err, f.Sync()); err != nil {
		return errors.Join(err, f.Truncate(stat.Size()))
	}
	return nil
}

// continuation returns the bytes that add a line to a file, which Windows may
// have saved as UTF-16, and which may end in the middle of a line.
func continuation(path string, size int64, line []byte) ([]byte, error) {
	first, last := ends(path, size)
	encoder := encoding.Nop.NewEncoder()
	switch string(first) {
	case "\xff\xfe":
		encoder = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder()
	case "\xfe\xff":
		encoder = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder()
	}
	newline, _ := encoder.Bytes([]byte("\n")) // every encoding has one
	if len(last) > 0 && !bytes.HasSuffix(last, newline) {
		line = append([]byte("\n"), line...)
	}
	return encoder.Bytes(line)
}

// ends returns the first two bytes of a file and the last two, as far as they can be read.
func ends(path string, size int64) (first, last []byte) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nil
	}
	defer f.Close()
	at := func(offset int64) []byte {
		pair := make([]byte, 2)
		n, _ := f.ReadAt(pair, offset)
		return pair[:n]
	}
	return at(0), at(max(size-2, 0))
}
