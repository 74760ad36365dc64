package testhost

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

// These are for a rig only.

// StartJoined starts a rig whose NICs are on one wire with those of this standard rig.
func (h *Host) StartJoined(variant string) (*Host, error) {
	return Rig.Start(variant, "HYDRA_RIG_JOIN="+h.name)
}

// SSHConfig returns a section that gives the rig a name, and shares no connection.
func (h *Host) SSHConfig(t testing.TB, name string) string {
	t.Helper()
	config, err := os.ReadFile(h.state("ssh_config"))
	if err != nil {
		t.Fatal(err)
	}
	renamed := strings.Replace(string(config), "Host rig", "Host "+name, 1)
	return regexp.MustCompile(`(?m)^(Control|Batch).*\n`).ReplaceAllString(renamed, "")
}

// Reboot restarts the rig's kernel. Its disks stay. The flag --cut makes that a power cut.
func (h *Host) Reboot(t testing.TB, flags ...string) {
	t.Helper()
	reboot := exec.CommandContext(t.Context(), Rig.Script("reboot"), flags...)
	reboot.Env, reboot.WaitDelay = h.environment, time.Second
	if output, err := reboot.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		t.Fatalf("the rig did not come back: %v\n%s", err, output)
	}
}
