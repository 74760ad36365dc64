package sysfs

import (
	"io/fs"
	"path"
	"strings"
	"sync"
)

// Recorder is a file system that keeps whatever is read through it, at its real
// path and with the links that led there. Reading the same from its Tree gives
// the same answers.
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

// note records that name exists, and returns its real path. It is "" where
// there is nothing. With follow, a link at the end is followed too.
func (r *Recorder) note(name string, follow bool, linksLeft int) string {
	if actual, known := r.resolved[name]; known && (follow || name == ".") {
		return actual
	}
	dir := r.note(path.Dir(name), true, linksLeft)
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
		actual = r.note(path.Join(".", strings.TrimPrefix(path.Clean(target), "/")), true, linksLeft-1)
	default:
		if _, err := r.tree.Lstat(actual); err != nil {
			r.tree.AddFile(actual, nil)
		}
	}
	r.resolved[name] = actual
	return actual
}

func (r *Recorder) noteLocked(name string, follow bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.note(name, follow, mostLinks)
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
	if actual := r.note(name, true, mostLinks); actual != "" {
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
	r.noteLocked(name, true)
	for _, entry := range entries {
		r.noteLocked(path.Join(name, entry.Name()), false)
	}
	return entries, nil
}

// ReadLink implements fs.ReadLinkFS.
func (r *Recorder) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(r.source, name)
	if err == nil {
		r.noteLocked(name, false)
	}
	return target, err
}

// Stat implements fs.StatFS.
func (r *Recorder) Stat(name string) (fs.FileInfo, error) {
	info, err := fs.Stat(r.source, name)
	if err == nil {
		r.noteLocked(name, true)
	}
	return info, err
}

// Lstat implements fs.ReadLinkFS.
func (r *Recorder) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(r.source, name)
	if err == nil {
		r.noteLocked(name, false)
	}
	return info, err
}
