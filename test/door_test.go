//go:build rig

package test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"hydra/internal/base/poll"
	"hydra/test/internal/testhost"
)

func TestDoorPassesEverythingThrough(t *testing.T) { passesEverythingThrough(t, standard(t)) }

func passesEverythingThrough(t *testing.T, h *testhost.Host) {
	t.Helper()
	got := h.Command(t, "in\n", "sh", "-c", `cat; printf '%s|' "$@"; id -u; ls; echo err >&2; exit 7`, "sh", "two words", `'$HOME"`, "")
	echoed := strings.HasPrefix(got.Stdout, "in\ntwo words|'$HOME\"||0\n")
	if got.ExitCode != 7 || got.Stderr != "err\n" || !echoed || !strings.Contains(got.Stdout, "vf-pair.yaml") {
		t.Error(got)
	}
}

func TestDoorLeavesNoQEMUWhenKilled(t *testing.T) {
	door := exec.Command(testhost.Rig.Script("run"), "true")
	door.Env = append(os.Environ(), "HYDRA_RIG=never-up")
	if err := door.Start(); err != nil {
		t.Fatal(err)
	}
	state := testhost.Rig.State(fmt.Sprint("once-", door.Process.Pid))
	defer os.RemoveAll(state)
	qemuRuns := func(want bool) error {
		return poll.Until(t.Context(), 5*time.Minute, func() (bool, error) {
			return (exec.Command("pgrep", "-f", "pidfile "+state+"/pid").Run() == nil) == want, nil
		})
	}
	started := qemuRuns(true)
	_ = door.Process.Kill()
	_ = door.Wait()
	if started != nil {
		t.Fatal("QEMU never started")
	}
	if qemuRuns(false) != nil {
		t.Error("QEMU outlived scripts/rig/run")
	}
}
