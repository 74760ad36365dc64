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

// booted numbers the rigs of this process.
var booted atomic.Int32

// Rig is a running emulated host.
type Rig struct {
	environment []string
	// name and variant say where its state is.
	name, variant string
	owner         *exec.Cmd
	// Closing lifeline ends the rig, and so does the end of this process.
	lifeline io.Closer
	// bootLength is how much the console held when the rig was last ready.
	bootLength int
}

// Script returns the path of one of the rig's scripts.
func Script(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "scripts", "rig", name)
}

// Boot starts a rig of a variant. If HYDRA_RIG names a standard rig that was
// left up, that one is used instead, which is quicker while writing tests.
func Boot(variant string) (*Rig, error) { return boot(variant, "") }

// BootJoined starts a rig whose NICs are on one wire with those of a standard rig.
func BootJoined(variant string, other *Rig) (*Rig, error) { return boot(variant, other.name) }

func boot(variant, join string) (*Rig, error) {
	if os.Getenv("HYDRA_RIG") != "" && variant == "standard" {
		if output, err := exec.Command(Script("run"), "true").CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w: %s", err, output)
		}
		return &Rig{environment: os.Environ(), name: os.Getenv("HYDRA_RIG"), variant: variant}, nil
	}
	r := &Rig{owner: exec.Command(Script("up"), "--attached"), name: fmt.Sprintf("test%d-%d", os.Getpid(), booted.Add(1)), variant: variant}
	r.environment = append(os.Environ(), "HYDRA_RIG="+r.name, "HYDRA_RIG_VARIANT="+variant, "HYDRA_RIG_JOIN="+join)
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
	r.bootLength += len(r.console())
	return r, nil
}

// Close ends a rig that Boot started.
func (r *Rig) Close() {
	if r.owner != nil {
		r.lifeline.Close()
		_ = r.owner.Wait() // a failure to start has been reported already
	}
}

func (r *Rig) state(file string) string {
	return fmt.Sprintf("/tmp/hydra-rig-%d/%s-%s/%s", os.Getuid(), r.name, r.variant, file)
}

// Program is the path, on this machine, of the hydra that the rig was given.
func (r *Rig) Program() string { return r.state("share/hydra") }

// SSHConfig returns a section that gives the rig a name, and shares no connection.
func (r *Rig) SSHConfig(t testing.TB, name string) string {
	t.Helper()
	config, err := os.ReadFile(r.state("ssh_config"))
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?m)^(Control|Batch).*\n`).ReplaceAllString(strings.Replace(string(config), "Host rig", "Host "+name, 1), "")
}

// Reboot restarts the rig's kernel. Its disks stay.
func (r *Rig) Reboot(t testing.TB) {
	t.Helper()
	reboot := exec.CommandContext(t.Context(), Script("reboot"))
	reboot.Env, reboot.WaitDelay = r.environment, time.Second
	if output, err := reboot.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		t.Fatalf("the rig did not come back: %v\n%s", err, output)
	}
	r.bootLength += len(r.console())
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
	go r.cancelOnStall(ctx, cancel)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, Script("run"), command...)
	cmd.Env = append(cmd.Env, r.environment...)
	cmd.Env = append(cmd.Env, "HYDRA_RIG_PINNED=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, time.Second
	err := cmd.Run()
	if emulatorCrash.MatchString(stderr.String()) || r.hasStalled() {
		// scripts/test looks for this line.
		name, _, _ := strings.Cut(t.Name(), "/")
		t.Fatalf("the emulator crashed under %s\n%s", name, &stderr)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || (err != nil && !exited && !errors.Is(err, exec.ErrWaitDelay)) {
		t.Fatalf("%q: %v\n%s%s", command, errors.Join(err, ctx.Err()), &stdout, &stderr)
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
	if result := r.Command(t, content, "cp", "--no-preserve=mode", "/dev/stdin", path); result.ExitCode != 0 {
		t.Fatalf("write %s: %s", path, result)
	}
}

// Refuses runs a script that must exit with that status and say all those things.
func (r *Rig) Refuses(t testing.TB, script string, exitCode int, says ...string) {
	t.Helper()
	r.Try(t, script).Expect(t, script, exitCode, says...)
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
