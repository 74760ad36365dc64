// Package sysfs holds the file systems that a host is read through: a folder
// on disk, a tree in memory, and a recorder that copies one into the other.
package sysfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// MaxFileBytes is the size of the largest file that Dir reads.
const MaxFileBytes = 4 << 20

// Dir is the file system below a folder, like os.DirFS. It reads an attribute in three system calls where
// package os takes about ten, and never waits for a pipe.
type Dir string

// Open implements fs.FS.
func (d Dir) Open(name string) (fs.File, error) { return os.DirFS(string(d)).Open(name) }

// Stat implements fs.StatFS.
func (d Dir) Stat(name string) (fs.FileInfo, error) { return fs.Stat(os.DirFS(string(d)), name) }

// Lstat implements fs.ReadLinkFS.
func (d Dir) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(os.DirFS(string(d)), name) }

// ReadLink implements fs.ReadLinkFS.
func (d Dir) ReadLink(name string) (string, error) {
	if !fs.ValidPath(name) {
		return "", pathError("readlink", name, fs.ErrInvalid)
	}
	var buffer [256]byte
	n, err := retryOnEINTR(func() (int, error) { return unix.Readlink(string(d)+"/"+name, buffer[:]) })
	if err != nil {
		return "", pathError("readlink", name, err)
	}
	if n == len(buffer) {
		return os.Readlink(string(d) + "/" + name)
	}
	return string(buffer[:n]), nil
}

// ReadFile implements fs.ReadFileFS.
func (d Dir) ReadFile(name string) ([]byte, error) {
	fd, err := d.open(name, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var buffer [8192]byte
	data := []byte{}
	for len(data) <= MaxFileBytes {
		n, err := retryOnEINTR(func() (int, error) { return unix.Read(fd, buffer[:]) })
		if err != nil {
			return nil, pathError("read", name, err)
		}
		data = append(data, buffer[:n]...)
		// procfs hands out up to a page at a time, so only a much shorter read is the last.
		const surelyLast = 1024
		if n == 0 || len(data) < surelyLast {
			return data, nil
		}
	}
	return nil, pathError("read", name, unix.EFBIG)
}

// ReadDir implements fs.ReadDirFS.
func (d Dir) ReadDir(name string) ([]fs.DirEntry, error) {
	fd, err := d.open(name, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var buffer [8192]byte
	var names []string
	for {
		n, err := retryOnEINTR(func() (int, error) { return unix.ReadDirent(fd, buffer[:]) })
		if err != nil {
			return nil, pathError("readdir", name, err)
		}
		if n == 0 {
			break
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	slices.Sort(names)
	dir := filepath.Join(string(d), name)
	entries := make([]fs.DirEntry, len(names))
	for i, entryName := range names {
		entries[i] = lazyEntry{dir, entryName}
	}
	return entries, nil
}

func (d Dir) open(name string, flags int) (int, error) {
	if !fs.ValidPath(name) {
		return 0, pathError("open", name, fs.ErrInvalid)
	}
	fd, err := retryOnEINTR(func() (int, error) {
		return unix.Open(string(d)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|flags, 0)
	})
	if err != nil {
		return 0, pathError("open", name, err)
	}
	return fd, nil
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func pathError(operation, name string, err error) error {
	return &fs.PathError{Op: operation, Path: name, Err: err}
}

// lazyEntry is a directory entry that looks up its type only when asked, since most callers want just the
// name.
type lazyEntry struct{ dir, name string }

func (e lazyEntry) Name() string               { return e.name }
func (e lazyEntry) IsDir() bool                { return e.Type().IsDir() }
func (e lazyEntry) Info() (fs.FileInfo, error) { return os.Lstat(filepath.Join(e.dir, e.name)) }

func (e lazyEntry) Type() fs.FileMode {
	info, err := e.Info()
	if err != nil {
		return fs.ModeIrregular
	}
	return info.Mode().Type()
}
