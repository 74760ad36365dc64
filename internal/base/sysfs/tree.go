package sysfs

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Tree is a file system in memory, with links. Nothing in it can lead outside:
// its root is its own parent, and absolute links start there. Reading is safe
// for concurrent use; adding is not.
type Tree struct {
	root  *node
	nodes int
}

// node is a file, link or folder of a Tree. It implements fs.FileInfo.
type node struct {
	name     string
	mode     fs.FileMode
	data     []byte // a file's content or a link's target; nil on an unread file
	parent   *node
	children map[string]*node
}

func (n *node) Name() string       { return n.name }
func (n *node) Size() int64        { return int64(len(n.data)) }
func (n *node) Mode() fs.FileMode  { return n.mode }
func (n *node) ModTime() time.Time { return time.Time{} }
func (n *node) IsDir() bool        { return n.mode.IsDir() }
func (n *node) Sys() any           { return nil }

// NewTree returns an empty tree.
func NewTree() *Tree {
	root := &node{name: ".", mode: fs.ModeDir}
	root.parent = root
	return &Tree{root: root}
}

// AddDir makes a folder and those above it.
func (t *Tree) AddDir(name string) { t.add(name, fs.ModeDir, nil) }

// AddFile sets a file. With nil data it is listed, but cannot be read.
func (t *Tree) AddFile(name string, data []byte) { t.add(name, 0, data) }

// AddLink sets a symbolic link.
func (t *Tree) AddLink(name, target string) { t.add(name, fs.ModeSymlink, []byte(target)) }

// Add sets an entry of any kind.
func (t *Tree) Add(entry Entry) { t.add(entry.Path, entry.Mode, entry.Data) }

// Len counts the files, links and folders that were added.
func (t *Tree) Len() int { return t.nodes }

// add sets an entry and makes the folders above it. It never follows links: a file or link on the way
// becomes a folder.
func (t *Tree) add(name string, mode fs.FileMode, data []byte) {
	at := t.root
	for element := range strings.FieldsFuncSeq(path.Clean("/"+name), func(r rune) bool { return r == '/' }) {
		at.mode, at.data = fs.ModeDir, nil
		if at.children == nil {
			at.children = map[string]*node{}
		}
		if at.children[element] == nil {
			at.children[element] = &node{name: element, parent: at}
			t.nodes++
		}
		at = at.children[element]
	}
	if at != t.root && len(at.children) == 0 {
		at.mode, at.data = mode, data
	}
}

// Subtree returns the tree below a folder, with that folder as its root. The two trees share their nodes,
// so t must not be read afterwards.
func (t *Tree) Subtree(name string) (*Tree, error) {
	dir, err := t.find(name, true)
	if err != nil {
		return nil, err
	}
	dir.parent = dir
	return &Tree{root: dir}, nil
}

// Entry is a file, link or empty folder of a Tree.
type Entry struct {
	Path string
	Mode fs.FileMode
	Data []byte // the content, or the link's target
}

// Entries returns the files, links and empty folders in order. Adding them to an empty tree gives the same
// tree.
func (t *Tree) Entries() []Entry { return t.root.appendEntries(nil, "") }

func (n *node) appendEntries(entries []Entry, prefix string) []Entry {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if child := n.children[name]; len(child.children) > 0 {
			entries = child.appendEntries(entries, prefix+name+"/")
		} else {
			entries = append(entries, Entry{prefix + name, child.mode, child.data})
		}
	}
	return entries
}

// mostLinks is how many links the kernel follows in one path.
const mostLinks = 40

func (t *Tree) find(name string, followLast bool) (*node, error) {
	if !fs.ValidPath(name) {
		return nil, pathError("open", name, fs.ErrInvalid)
	}
	at, rest := t.root, name
	for links := 0; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		switch child := at.children[element]; {
		case element == "" || element == ".":
		case element == "..":
			at = at.parent
		case child == nil:
			return nil, pathError("open", name, fs.ErrNotExist)
		case child.mode == fs.ModeSymlink && (rest != "" || followLast):
			links++
			if links > mostLinks {
				return nil, pathError("open", name, syscall.ELOOP)
			}
			rest = string(child.data) + "/" + rest
			if rest[0] == '/' {
				at = t.root
			}
		default:
			at = child
		}
	}
	return at, nil
}

// Stat implements fs.StatFS.
func (t *Tree) Stat(name string) (fs.FileInfo, error) { return infoOf(t.find(name, true)) }

// Lstat implements fs.ReadLinkFS.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) { return infoOf(t.find(name, false)) }

func infoOf(n *node, err error) (fs.FileInfo, error) {
	if err != nil {
		return nil, err
	}
	return n, nil
}

// ReadLink implements fs.ReadLinkFS.
func (t *Tree) ReadLink(name string) (string, error) {
	n, err := t.find(name, false)
	if err != nil {
		return "", err
	}
	if n.mode != fs.ModeSymlink {
		return "", pathError("readlink", name, fs.ErrInvalid)
	}
	return string(n.data), nil
}

// Open implements fs.FS.
func (t *Tree) Open(name string) (fs.File, error) {
	n, err := t.find(name, true)
	if err != nil {
		return nil, err
	}
	if !n.IsDir() && n.data == nil {
		return nil, pathError("open", name, fs.ErrPermission)
	}
	return &openNode{node: n, content: bytes.NewReader(n.data), unlisted: slices.Sorted(maps.Keys(n.children))}, nil
}

type openNode struct {
	node     *node
	content  *bytes.Reader
	unlisted []string
}

func (o *openNode) Stat() (fs.FileInfo, error) { return o.node, nil }
func (o *openNode) Close() error               { return nil }

func (o *openNode) Read(buffer []byte) (int, error) {
	if o.node.IsDir() {
		return 0, pathError("read", o.node.name, syscall.EISDIR)
	}
	return o.content.Read(buffer)
}

func (o *openNode) ReadDir(limit int) ([]fs.DirEntry, error) {
	switch {
	case !o.node.IsDir():
		return nil, pathError("readdir", o.node.name, syscall.ENOTDIR)
	case limit <= 0:
		limit = len(o.unlisted)
	case len(o.unlisted) == 0:
		return nil, io.EOF
	}
	entries := make([]fs.DirEntry, min(limit, len(o.unlisted)))
	for i := range entries {
		entries[i] = fs.FileInfoToDirEntry(o.node.children[o.unlisted[i]])
	}
	o.unlisted = o.unlisted[len(entries):]
	return entries, nil
}
