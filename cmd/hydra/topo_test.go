package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hydra/internal/fakehost"
)

// transcript is what one run of hydra gave.
type transcript struct {
	stdout, stderr string
	exit           int
}

func transcriptOf(t *testing.T, stdin string, args ...string) transcript {
	t.Helper()
	var stdout, stderr bytes.Buffer
	exit := run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return transcript{stdout.String(), stderr.String(), exit}
}

func stdoutOf(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := transcriptOf(t, stdin, args...)
	if got.exit != 0 || got.stdout == "" && args[0] != "snapshot" {
		t.Fatalf("hydra %v: %+v", args, got)
	}
	return got.stdout
}

func twoGPURoot(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	if err := fakehost.TwoGPUs().Save(root); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestEveryOutputOfASnapshotEqualsItsHosts(t *testing.T) {
	root, file := twoGPURoot(t), filepath.Join(t.TempDir(), "host.snapshot")
	stdoutOf(t, "", "snapshot", "--from", root, file)
	piped := stdoutOf(t, "", "snapshot", "--from", root, "-")
	for format, mark := range map[string]string{
		"text": "Nearest NIC", "matrix": "NUMA Affinity", "json": `"schema": 1`, "svg": "<svg", "dot": "graph", "nccl": "<system",
	} {
		want := stdoutOf(t, "", "topo", "--all", "-o", format, "--from", root)
		if !strings.Contains(want, mark) || strings.Contains(want, "\x1b") {
			t.Errorf("-o %s gives:\n%s", format, want)
		}
		for _, from := range []string{file, "-"} {
			if got := stdoutOf(t, piped, "topo", "--all", "-o", format, "--from", from); got != want {
				t.Errorf("-o %s --from %s gives:\n%s\nwant:\n%s", format, from, got, want)
			}
		}
	}
}

func TestAnonymizingASnapshotKeepsItsPaths(t *testing.T) {
	const original = "../../internal/host/capture/testdata/version1.json"
	file := filepath.Join(t.TempDir(), "report.json")
	stdoutOf(t, "", "snapshot", "--anonymize", "--from", original, file)
	before, _ := os.ReadFile(original)
	after, _ := os.ReadFile(file)
	for _, secret := range []string{"bench7", "payroll", "0c:42:a1", "10.20.30.1/"} {
		if !bytes.Contains(before, []byte(secret)) || bytes.Contains(after, []byte(secret)) {
			t.Errorf("%q must be in the original only", secret)
		}
	}
	got := stdoutOf(t, "", "topo", "-o", "matrix", "--from", file)
	if want := stdoutOf(t, "", "topo", "-o", "matrix", "--from", original); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTopoAndSnapshotRefuseBadInput(t *testing.T) {
	dir := t.TempDir()
	const listing = "../../internal/host/capture/testdata/two-gpus.lspci.txt"
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"topo", "host.snapshot"}, "--from host.snapshot"},
		{[]string{"topo", "--from", ""}, "name a file"},
		{[]string{"topo", "--from", dir}, "no sys folder"},
		{[]string{"topo", "--from", "-"}, "standard input: it is empty"},
		{[]string{"topo", "-o", "png"}, "svg"},
		{[]string{"snapshot", dir}, "not a file name"},
		{[]string{"snapshot", filepath.Join(dir, "absent", "x")}, "no such file"},
		{[]string{"snapshot", "--from", listing, filepath.Join(dir, "x")}, "has no sysfs files"},
	} {
		if got := transcriptOf(t, "", c.args...); got.exit != exitBadInput || got.stdout != "" || !strings.Contains(got.stderr, c.want) {
			t.Errorf("hydra %v: got %+v, want exit 2 and %q", c.args, got, c.want)
		}
	}
}
