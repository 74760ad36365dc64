// Package testhost gives tests a host that they may change: a rig or a sandbox.
// It reaches them as people do, through scripts/rig/run and scripts/sandbox/run.
package testhost

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

// Kind is a kind of test host, and the folder of its scripts.
type Kind string

const (
	// Rig is an emulated machine with SR-IOV, an IOMMU and a kernel of its own.
	Rig Kind = "rig"
	// Sandbox is a libvirt in namespaces of this machine. It has no PCI devices, and quicker guests.
	Sandbox Kind = "sandbox"
)

// startLimit allows for images that have yet to be built.
const startLimit = 20 * time.Minute

// started numbers the hosts of this process.
var started atomic.Int32

// Host is a running rig or sandbox.
type Host struct {
	kind Kind
	// name and variant say where its state is.
	name, variant string
	environment   []string
	// owner is nil for a host that a person left up.
	owner *exec.Cmd
	// Closing stdin ends the host, and so does the end of this process.
	stdin io.Closer
	// Remarks is what its scripts said while it started.
	Remarks string
	// bootLength is how much the console held when the host was last ready.
	bootLength int
}

// Script returns the path of one of the kind's scripts.
func (k Kind) Script(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "scripts", string(k), name)
}

// Variable returns the environment variable that names a host of this kind, such as HYDRA_RIG.
func (k Kind) Variable() string { return "HYDRA_" + strings.ToUpper(string(k)) }

// State returns the folder in which the scripts keep what belongs to one host.
func (k Kind) State(name string) string {
	return fmt.Sprintf("/tmp/hydra-%s-%d/%s", k, os.Getuid(), name)
}

// Start starts a host of a variant, with more settings for its scripts.
func (k Kind) Start(variant string, settings ...string) (*Host, error) {
	h := k.host(fmt.Sprintf("test%d-%d", os.Getpid(), started.Add(1)), variant)
	h.environment = append(h.environment, settings...)
	h.owner = exec.Command(k.Script("up"), "--attached")
	log, err := os.CreateTemp("", "hydra-start-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(log.Name())
	defer log.Close()
	h.owner.Env, h.owner.Stderr = h.environment, log
	stdin, inErr := h.owner.StdinPipe()
	stdout, outErr := h.owner.StdoutPipe()
	if err := errors.Join(inErr, outErr, h.owner.Start()); err != nil {
		return nil, err
	}
	h.stdin = stdin
	giveUp := time.AfterFunc(startLimit, func() {
		_ = h.owner.Process.Kill()
		stdout.Close()
	})
	defer giveUp.Stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	said, _ := os.ReadFile(log.Name())
	if line != "ready\n" {
		h.Close()
		return nil, fmt.Errorf("the %s %s did not start:\n%s", variant, k, said)
	}
	h.Remarks = strings.TrimSpace(string(said))
	h.bootLength = len(h.console())
	return h, nil
}

// Attach returns the host that a person left up, and gives it this checkout's hydra.
func (k Kind) Attach(name, variant string) (*Host, error) {
	h := k.host(name, variant)
	install := exec.Command(k.Script("run"), "true")
	install.Env = h.environment
	if output, err := install.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	h.bootLength = len(h.console())
	return h, nil
}

func (k Kind) host(name, variant string) *Host {
	environment := append(os.Environ(), k.Variable()+"="+name, k.Variable()+"_VARIANT="+variant)
	return &Host{kind: k, name: name, variant: variant, environment: environment}
}

// Close ends a host that Start started.
func (h *Host) Close() {
	if h.owner != nil {
		h.stdin.Close()
		_ = h.owner.Wait() // a failure to start has been reported already
	}
}

func (h *Host) state(file string) string {
	return filepath.Join(h.kind.State(h.name+"-"+h.variant), file)
}

// Shared returns the paths, on this machine and in the host, of a file that the host can read without a copy.
func (h *Host) Shared(name string) (here, there string) {
	return h.state("share/" + name), "/mnt/share/" + name
}

// Program is the path, on this machine, of the hydra that the host was given.
func (h *Host) Program() string { return h.state("share/hydra") }
