package rig

import (
	"context"
	"os"
	"regexp"
	"testing"
	"time"
)

var (
	emulatorCrash = regexp.MustCompile(`(?is)the rig has stopped:.*assertion.* failed`)
	kernelStall   = regexp.MustCompile(`detected (expedited )?stall|soft lockup|blocked for more than`)
)

// console returns what the rig's kernel has said since it was ready.
func (r *Rig) console() []byte {
	said, _ := os.ReadFile(r.state("console.log"))
	return said[min(r.bootLength, len(said)):]
}

// hasStalled lets a complaint or two pass, which a busy machine can cause.
func (r *Rig) hasStalled() bool {
	const complaints = 3
	return r.owner != nil && len(kernelStall.FindAll(r.console(), complaints)) == complaints
}

// cancelOnStall spares a command the wait for its limit.
func (r *Rig) cancelOnStall(ctx context.Context, cancel context.CancelFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			if r.hasStalled() {
				cancel()
			}
		}
	}
}

// Explain adds the console to a test that has failed.
func (r *Rig) Explain(t testing.TB) {
	t.Helper()
	if t.Failed() {
		t.Logf("the rig's console:\n%.20000s", r.console())
	}
}
