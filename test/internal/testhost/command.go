package testhost

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// CommandLimit is a little more than the longest --timeout that a test gives hydra.
const CommandLimit = 22 * time.Minute

// Await defines the shell function with which every script waits: `await CONDITION [SECONDS]`.
const Await = `await() {
	local deadline=$((SECONDS + ${2:-120}))
	until eval "$1"; do
		((SECONDS < deadline)) || { echo "gave up waiting for: $1" >&2; return 1; }
		sleep 0.2
	done
}; export -f await; `

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout: %s\nstderr: %s", r.ExitCode, r.Stdout, r.Stderr)
}

// Command runs a program in the host, with the given standard input.
func (h *Host) Command(t testing.TB, stdin string, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), CommandLimit)
	defer cancel()
	go h.cancelOnHang(ctx, cancel)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, h.kind.Script("run"), command...)
	cmd.Env = append(slices.Clone(h.environment), h.kind.Variable()+"_PINNED=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, time.Second
	err := cmd.Run()
	h.checkHealth(t)
	_, exited := errors.AsType[*exec.ExitError](err)
	if ctx.Err() != nil || (err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay)) {
		t.Fatalf("%q: %v\n%s%s", command, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs a shell script, which stops at its first failure.
func (h *Host) Try(t testing.TB, script string) Result {
	t.Helper()
	return h.Command(t, "", "bash", "-e", "-o", "pipefail", "-c", Await+script)
}

// Run is Try for a script that must succeed. It returns what it printed.
func (h *Host) Run(t testing.TB, script string) string {
	t.Helper()
	result := h.Try(t, script)
	if result.ExitCode != 0 {
		t.Fatalf("%s\n%s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// JSON is Run for a script that prints JSON.
func (h *Host) JSON(t testing.TB, script string, into any) {
	t.Helper()
	if output := h.Run(t, script); json.Unmarshal([]byte(output), into) != nil {
		t.Fatalf("%s did not print the expected JSON:\n%s", script, output)
	}
}

// Write puts a file in the host.
func (h *Host) Write(t testing.TB, path, content string) {
	t.Helper()
	if result := h.Command(t, content, "cp", "--no-preserve=mode", "/dev/stdin", path); result.ExitCode != 0 {
		t.Fatalf("write %s: %s", path, result)
	}
}

// Says runs a script that must succeed and say all those things.
func (h *Host) Says(t testing.TB, script string, says ...string) {
	t.Helper()
	h.Try(t, script).Expect(t, script, 0, says...)
}

// Refuses runs a script that must fail with that status and say all those things.
func (h *Host) Refuses(t testing.TB, script string, exitCode int, says ...string) {
	t.Helper()
	h.Try(t, script).Expect(t, script, exitCode, says...)
}

// Expect fails the test unless a script ended with that status and said all those things.
func (r Result) Expect(t testing.TB, script string, exitCode int, says ...string) {
	t.Helper()
	if r.ExitCode != exitCode {
		t.Errorf("%s: want exit status %d, got %s", script, exitCode, r)
		return
	}
	for _, text := range says {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			t.Errorf("%s does not say %q: %s", script, text, r)
		}
	}
}
