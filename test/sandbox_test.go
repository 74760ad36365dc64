//go:build rig

package test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"hydra/internal/base/poll"
	"hydra/test/internal/testhost"
)

func TestSandboxPassesEverythingThrough(t *testing.T) { passesEverythingThrough(t, sandbox(t)) }

func TestSandboxCannotReachTheMachine(t *testing.T) {
	h := sandbox(t)
	if links := h.Run(t, "ip -o link show up | cut -d: -f2; ip route; ip -6 route show default"); links != "lo" {
		t.Errorf("it has the interfaces and routes:\n%s", links)
	}
	if devices := h.Run(t, "ls -A /sys/bus/pci/devices; find /dev -type b -o -name kvm -o -name vfio"); devices != "" {
		t.Errorf("it has the devices:\n%s", devices)
	}
	checkout, _ := os.Getwd()
	h.Refuses(t, "ls "+checkout, 2, "No such file")
	// These only ask whether a write would be allowed.
	for _, path := range []string{"/sys/bus/pci/drivers_probe", "/proc/sys/vm/nr_hugepages", "/mnt/share", "/srv/packages"} {
		h.Run(t, "[ -e "+path+" ]; findmnt -rno VFS-OPTIONS --target "+path+" | tail -n 1 | grep -w ro")
	}
	if capabilities := h.Run(t, "setpriv --dump | grep bounding"); strings.Contains(capabilities, "sys_module") {
		t.Errorf("it could load a module: %s", capabilities)
	}
}

func TestSandboxLeavesNothingWhenKilled(t *testing.T) {
	takeTurn(t)
	describeMachine := func() string {
		mounts, _ := os.ReadFile("/proc/self/mounts")
		links, _ := os.ReadDir("/sys/class/net")
		return fmt.Sprintf("%s%v", mounts, links)
	}
	before := describeMachine()
	marker := fmt.Sprint("sandbox-marker-", os.Getpid())
	script := "virsh -q net-start default >/dev/null; echo started; exec -a " + marker + " sleep 600"
	run := exec.CommandContext(t.Context(), testhost.Sandbox.Script("run"), "bash", "-ec", script)
	run.Env = append(os.Environ(), "HYDRA_SANDBOX=never-up")
	stdout, _ := run.StdoutPipe()
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(testhost.Sandbox.State(fmt.Sprint("once-", run.Process.Pid)))
	giveUp := time.AfterFunc(testhost.CommandLimit, func() { stdout.Close() })
	defer giveUp.Stop()
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "started\n" {
		t.Fatal("the sandbox did not start")
	}
	if during := describeMachine(); during != before {
		t.Errorf("the machine had\n%s\nand now has\n%s", before, during)
	}

	_ = run.Process.Kill()
	_ = run.Wait()
	gone := func() (bool, error) { return exec.Command("pgrep", "-f", marker).Run() != nil, nil }
	if poll.Until(t.Context(), time.Minute, gone) != nil {
		t.Error("a process outlived scripts/sandbox/run")
	}
}
