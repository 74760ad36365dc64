// Package rig gives tests the emulated host, through the same door that people
// use: scripts/rig/run.
package rig

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const commandLimit = 15 * time.Minute

var emulatorCrash = regexp.MustCompile(`(?is)the rig has stopped:.*assertion.* failed`)

// booted numbers the rigs of this process.
var booted atomic.Int32

// Rig is a running emulated host.
type Rig struct {
	environment []string
	owner       *exec.Cmd
	// Closing lifeline ends the rig, and so does the end of this process.
	lifeline io.Closer
}

// Script returns the path of one of the rig's scripts.
func Script(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "scripts", "rig", name)
}

// Boot starts a rig of a variant. If HYDRA_RIG names a standard rig that was
// left up, that one is used instead, which is quicker while writing tests.
func Boot(variant string) (*Rig, error) {
	if os.Getenv("HYDRA_RIG") != "" && variant == "standard" {
		if output, err := exec.Command(Script("run"), "true").CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, output)
		}
		return &Rig{environment: os.Environ()}, nil
	}
	r := &Rig{owner: exec.Command(Script("up"), "--attached")}
	r.environment = append(os.Environ(), fmt.Sprintf("HYDRA_RIG=test%d-%d", os.Getpid(), booted.Add(1)), "HYDRA_RIG_VARIANT="+variant)
	var log bytes.Buffer
	r.owner.Env, r.owner.Stderr = r.environment, &log
	stdin, inErr := r.owner.StdinPipe()
	stdout, outErr := r.owner.StdoutPipe()
	if err := errors.Join(inErr, outErr, r.owner.Start()); err != nil {
		return nil, err
	}
	r.lifeline = stdin
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		r.Close()
		return nil, fmt.Errorf("the %s rig did not start:\n%s", variant, &log)
	}
	return r, nil
}

// Close ends a rig that Boot started.
func (r *Rig) Close() {
	if r.owner != nil {
		r.lifeline.Close()
		_ = r.owner.Wait() // a failure to start has been reported already
	}
}

// Reboot restarts the rig's kernel. Its disks stay.
func (r *Rig) Reboot(t testing.TB) {
	t.Helper()
	reboot := exec.CommandContext(t.Context(), Script("reboot"))
	reboot.Env, reboot.WaitDelay = r.environment, time.Second
	if output, err := reboot.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		t.Fatalf("the rig did not come back: %v\n%s", err, output)
	}
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout: %s\nstderr: %s", r.ExitCode, r.Stdout, r.Stderr)
}

// Command runs a program in the rig, with the given standard input.
func (r *Rig) Command(t testing.TB, stdin string, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, Script("run"), command...)
	cmd.Env = append(cmd.Env, r.environment...)
	cmd.Env = append(cmd.Env, "HYDRA_RIG_PINNED=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, time.Second
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || (err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay)) {
		t.Fatalf("%q: %v\n%s%s", command, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	if emulatorCrash.MatchString(stderr.String()) {
		// scripts/test looks for this line.
		name, _, _ := strings.Cut(t.Name(), "/")
		t.Fatalf("the emulator crashed under %s\n%s", name, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs a shell script, which stops at its first failure.
func (r *Rig) Try(t testing.TB, script string) Result {
	t.Helper()
	return r.Command(t, "", "bash", "-e", "-o", "pipefail", "-c", script)
}

// Run is Try for a script that must succeed. It returns what it printed.
func (r *Rig) Run(t testing.TB, script string) string {
	t.Helper()
	result := r.Try(t, script)
	if result.ExitCode != 0 {
		t.Fatalf("%s\n%s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// JSON is Run for a script that prints JSON.
func (r *Rig) JSON(t testing.TB, script string, into any) {
	t.Helper()
	if output := r.Run(t, script); json.Unmarshal([]byte(output), into) != nil {
		t.Fatalf("%s did not print the expected JSON:\n%s", script, output)
	}
}

// Write puts a file in the rig.
func (r *Rig) Write(t testing.TB, path, content string) {
	t.Helper()
	if result := r.Command(t, content, "tee", path); result.ExitCode != 0 {
		t.Fatalf("write %s: %s", path, result)
	}
}

// Refuses runs a script that must exit with that status and say all those things.
func (r *Rig) Refuses(t testing.TB, script string, exitCode int, says ...string) {
	t.Helper()
	result := r.Try(t, script)
	if result.ExitCode != exitCode {
		t.Errorf("%s: want exit status %d, got %s", script, exitCode, result)
		return
	}
	for _, text := range says {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Errorf("%s does not say %q: %s", script, text, result)
		}
	}
}
