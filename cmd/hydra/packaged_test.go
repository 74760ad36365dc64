package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPackagedFiles(t *testing.T) {
	// The generator is not compiled into this test. Reading it makes the cached result depend on it.
	if _, err := os.ReadFile("packaged.go"); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "go", "run", "-tags", "packaging", ".", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for path, want := range map[string]string{
		"share/man/man1/hydra-lab-vf-create.1":           "--count N",
		"share/bash-completion/completions/hydra-lab":    "__start_hydra-lab hydra-lab",
		"share/zsh/site-functions/_hydra-lab":            "#compdef hydra-lab",
		"share/fish/vendor_completions.d/hydra-lab.fish": "complete -c hydra-lab",
		"lib/systemd/system/hydra-labs.service":          `ExecStart="@PREFIX@/bin/hydra-lab" restore labs`,
	} {
		if text, err := os.ReadFile(filepath.Join(dir, path)); err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q: %v\n%s", path, want, err, text)
		}
	}
}
