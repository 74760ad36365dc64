package steps

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"hydra/internal/change/journal"
)

// newRun applies real steps, over a journal in a folder of the test's own.
func newRun(t *testing.T) *journal.Run {
	t.Helper()
	opened, err := journal.Open(t.Context(), t.TempDir(), func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { opened.Close() })
	return &journal.Run{Journal: opened, Catalog: new(Host).Catalog(), Owner: "test", Report: func(journal.Event) {}}
}

func TestFilesArePutBackUnlessSomeoneEditedThem(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("replaced", []byte("theirs"), 0o600); err != nil {
		t.Fatal(err)
	}
	run := newRun(t)
	list := []journal.Step{File("new", "ours", ""), File("replaced", "ours", ""), File("edited", "ours", ""), Symlink("link", "new", "")}
	if err := errors.Join(run.Apply(t.Context(), list), run.Commit()); err != nil {
		t.Fatal(err)
	}
	for _, step := range list {
		if content, err := os.ReadFile(step.Target); string(content) != "ours" || Differs(t.Context(), step) {
			t.Errorf("%s holds %q: %v", step.Target, content, err)
		}
	}

	if err := errors.Join(os.WriteFile("edited", []byte("theirs"), 0o600), run.Release(t.Context(), false)); err != nil {
		t.Fatal(err)
	}
	left, _ := filepath.Glob("*")
	for _, name := range left {
		if content, _ := os.ReadFile(name); string(content) != "theirs" {
			t.Errorf("%s is left with %q", name, content)
		}
	}
	if len(left) != 2 {
		t.Errorf("want edited and replaced, got %q", left)
	}
}
