package sysfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func sample() *Tree {
	tree := NewTree()
	tree.AddFile("devices/a/vendor", []byte("0x15b3\n"))
	tree.AddFile("devices/a/other", []byte("x"))
	tree.AddDir("empty")
	tree.AddLink("bus/a", "../devices/a/vendor")
	return tree
}

func TestTreeIsAFileSystem(t *testing.T) {
	if err := fstest.TestFS(sample(), "devices/a/vendor", "empty", "bus/a"); err != nil {
		t.Error(err)
	}
}

func TestDirIsAFileSystem(t *testing.T) {
	dir := t.TempDir()
	longTarget := strings.Repeat("./", 200) + "large"
	err := errors.Join(
		os.CopyFS(dir, sample()),
		os.WriteFile(filepath.Join(dir, "large"), make([]byte, 20000), 0o644),
		os.Symlink(longTarget, filepath.Join(dir, "long")),
	)
	if err = errors.Join(err, fstest.TestFS(Dir(dir), "devices/a/vendor", "large")); err != nil {
		t.Fatal(err)
	}
	if target, _ := Dir(dir).ReadLink("long"); target != longTarget {
		t.Errorf("a long link reads %q", target)
	}
}

func TestDirDoesNotWaitForAPipe(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o644); err != nil {
		t.Fatal(err)
	}
	if data, _ := Dir(dir).ReadFile("pipe"); len(data) > 0 {
		t.Errorf("read %q", data)
	}
}

func TestLinksStayInsideATree(t *testing.T) {
	tree := sample()
	tree.AddLink("up", "../../../devices")
	tree.AddLink("absolute", "/devices")
	tree.AddLink("loop", "loop")
	for _, name := range []string{"up/a/vendor", "absolute/a/vendor"} {
		if data, err := fs.ReadFile(tree, name); string(data) != "0x15b3\n" {
			t.Errorf("%s reads %q, %v", name, data, err)
		}
	}
	if _, err := fs.ReadFile(tree, "loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop reads %v", err)
	}
}

func TestRecorderKeepsOnlyWhatWasRead(t *testing.T) {
	recorder := NewRecorder(sample())
	if _, err := fs.ReadFile(recorder, "bus/a"); err != nil {
		t.Fatal(err)
	}
	if _, err := fs.ReadDir(recorder, "devices/a"); err != nil {
		t.Fatal(err)
	}
	want := []Entry{
		{"bus/a", fs.ModeSymlink, []byte("../devices/a/vendor")},
		{"devices/a/other", 0, nil},
		{"devices/a/vendor", 0, []byte("0x15b3\n")},
	}
	if diff := cmp.Diff(want, recorder.Tree().Entries()); diff != "" {
		t.Error(diff)
	}
}
