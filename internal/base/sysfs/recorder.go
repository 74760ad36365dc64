package sysfs

import (
	"io/fs"
	"path"
	"strings"
	"sync"
)

// Recorder is a file system that copies whatever is read through it into a Tree. Each file is kept at its
// real path, with the links that led there, so the same reads of the Tree give the same answers.
type Recorder struct {
	source fs.FS

	mutex sync.Mutex
	tree  *Tree
	// resolved has the real path of each path that was followed.
	resolved map[string]string
}

// NewRecorder returns a recorder of source.
func NewRecorder(source fs.FS) *Recorder {
	return &Recorder{source: source, tree: NewTree(), resolved: map[string]string{".": "."}}
}

// Source returns the file system itself, to read from it unrecorded.
func (r *Recorder) Source() fs.FS { return r.source }

// Tree returns what was read so far.
func (r *Recorder) Tree() *Tree { return r.tree }

// record adds name and the folders above it to the tree, and returns its real path, or "" if it does not
// exist. With follow, a link at the end of name is followed too.
func (r *Recorder) record(name string, follow bool, linksLeft int) string {
	if actual, known := r.resolved[name]; known && (follow || name == ".") {
		return actual
	}
	dir := r.record(path.Dir(name), true, linksLeft)
	if dir == "" || linksLeft == 0 {
		return ""
	}
	actual := path.Join(dir, path.Base(name))
	info, err := fs.Lstat(r.source, actual)
	switch {
	case err != nil:
		return ""
	case info.IsDir():
		r.tree.AddDir(actual)
	case info.Mode()&fs.ModeSymlink != 0:
		target, _ := fs.ReadLink(r.source, actual)
		r.tree.AddLink(actual, target)
		if !follow {
			return actual
		}
		if !path.IsAbs(target) {
			target = path.Join("/", dir, target)
		}
		actual = r.record(path.Join(".", strings.TrimPrefix(path.Clean(target), "/")), true, linksLeft-1)
	default:
		if _, err := r.tree.Lstat(actual); err != nil {
			r.tree.AddFile(actual, nil)
		}
	}
	r.resolved[name] = actual
	return actual
}

func (r *Recorder) lockAndRecord(name string, follow bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.record(name, follow, mostLinks)
}

// Open implements fs.FS.
func (r *Recorder) Open(name string) (fs.File, error) {
	info, err := r.Stat(name)
	if err == nil && info.IsDir() {
		_, err = r.ReadDir(name)
	} else if err == nil {
		_, err = r.ReadFile(name)
	}
	if err != nil {
		return nil, err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.tree.Open(name)
}

// ReadFile implements fs.ReadFileFS.
func (r *Recorder) ReadFile(name string) ([]byte, error) {
	data, err := fs.ReadFile(r.source, name)
	if err != nil {
		return nil, err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if actual := r.record(name, true, mostLinks); actual != "" {
		r.tree.AddFile(actual, append([]byte{}, data...))
	}
	return data, nil
}

// ReadDir implements fs.ReadDirFS.
func (r *Recorder) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(r.source, name)
	if err != nil {
		return nil, err
	}
	r.lockAndRecord(name, true)
	for _, entry := range entries {
		r.lockAndRecord(path.Join(name, entry.Name()), false)
	}
	return entries, nil
}

// ReadLink implements fs.ReadLinkFS.
func (r *Recorder) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(r.source, name)
	if err == nil {
		r.lockAndRecord(name, false)
	}
	return target, err
}

// Stat implements fs.StatFS.
func (r *Recorder) Stat(name string) (fs.FileInfo, error) {
	info, err := fs.Stat(r.source, name)
	if err == nil {
		r.lockAndRecord(name, true)
	}
	return info, err
}

// Lstat implements fs.ReadLinkFS.
func (r *Recorder) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(r.source, name)
	if err == nil {
		r.lockAndRecord(name, false)
	}
	return info, err
}
