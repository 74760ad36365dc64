package testhost

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A sandbox has neither a console nor an emulator around it, so all of this finds nothing there.

var (
	// QEMU asserts with glibc and with GLib, which word it differently.
	emulatorAssertion = regexp.MustCompile("Assertion `.*' failed|assertion failed: ")
	blockedTask       = regexp.MustCompile(`blocked for more than`)
	stalledCPU        = regexp.MustCompile(`detected (expedited )?stall|soft lockup`)
)

// A busy machine can starve an emulated CPU for long enough to cause a complaint or two.
const toleratedStalls = 2

// hasHung says whether a kernel that wrote this to its console has hung.
func hasHung(console []byte) bool {
	return blockedTask.Match(console) || len(stalledCPU.FindAll(console, -1)) > toleratedStalls
}

// console returns what the rig's kernel has said since it was first ready.
func (h *Host) console() []byte {
	said, _ := os.ReadFile(h.state("console.log"))
	return said[min(h.bootLength, len(said)):]
}

// checkHealth ends a test whose rig is beyond use. A hung kernel may be hydra's doing, so it
// is a failure like any other. Only an assertion of QEMU's own earns the test another run.
func (h *Host) checkHealth(t testing.TB) {
	t.Helper()
	if hasHung(h.console()) {
		t.Fatal("the rig's kernel has hung")
	}
	if log, _ := os.ReadFile(h.state("qemu.log")); emulatorAssertion.Match(log) {
		name, _, _ := strings.Cut(t.Name(), "/")
		// scripts/test looks for this line.
		t.Fatalf("QEMU failed an assertion under %s\n%s", name, log)
	}
}

// cancelOnHang spares a command the wait for its limit.
func (h *Host) cancelOnHang(ctx context.Context, cancel context.CancelFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			if hasHung(h.console()) {
				cancel()
			}
		}
	}
}

// Explain adds the console to a test that has failed.
func (h *Host) Explain(t testing.TB) {
	t.Helper()
	if console := h.console(); t.Failed() && len(console) > 0 {
		t.Logf("the rig's console:\n%.20000s", console)
	}
}
