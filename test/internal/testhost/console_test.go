package testhost

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// verdict records the first thing that would have ended a test.
type verdict struct {
	testing.TB
	said string
}

func (v *verdict) Fatal(args ...any) { v.Fatalf("%s", fmt.Sprint(args...)) }

func (v *verdict) Fatalf(format string, args ...any) {
	if v.said == "" {
		v.said, _, _ = strings.Cut(fmt.Sprintf(format, args...), " under ")
	}
}

func TestOnlyQEMUsOwnAssertionEarnsAnotherRun(t *testing.T) {
	const (
		blocked   = "[  242.1] INFO: task hydra:812 blocked for more than 120 seconds.\n"
		stall     = "[   88.0] rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:\n"
		assertion = "qemu-system-x86_64: ../hw/pci/msix.c:1: msix_table_mmio_read: Assertion `addr < size' failed.\n"
		hung      = "the rig's kernel has hung"
		again     = "QEMU failed an assertion"
	)
	h := Kind("unit").host(fmt.Sprint("test", os.Getpid()), "standard")
	if err := os.MkdirAll(h.state(""), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		os.RemoveAll(h.state(""))
		os.Remove(h.kind.State(""))
	})
	for _, c := range []struct{ console, log, want string }{
		{"", "qemu-system-x86_64: warning: TCG doesn't support requested feature\n", ""},
		{stall + stall, "", ""},
		{stall + stall + stall, "", hung},
		{blocked, "", hung},
		{blocked, assertion, hung},
		{assertion, "", ""},
		{"", assertion, again},
		{"", "ERROR:cpu-exec.c:1:cpu_exec: assertion failed: (cpu == current_cpu)\n", again},
	} {
		for file, content := range map[string]string{"console.log": c.console, "qemu.log": c.log} {
			if err := os.WriteFile(h.state(file), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got := &verdict{TB: t}
		h.checkHealth(got)
		if got.said != c.want {
			t.Errorf("%+v: got %q", c, got.said)
		}
	}
}
