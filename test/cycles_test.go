//go:build rig

package test

import "testing"

func TestCyclesLeakNothing(t *testing.T) {
	h := standard(t)
	lab := tinyLab(t, h, "cycles", "management: auto\n")
	t.Cleanup(func() { h.Run(t, "hydra down --purge cycles") })
	const others = "pgrep -c 'dnsmasq|hydra' || true; ls /var/log/libvirt/qemu | grep -c console || true; " + strayFiles
	before, othersBefore := h.Describe(t), h.Run(t, others)
	for cycle := range rounds(2, 50) {
		// Every other cycle keeps its disks for the next.
		h.Run(t, "hydra up --no-wait "+lab)
		if cycle%2 == 0 {
			h.Run(t, awaitTinyGuest("cycles-vm1")+"; hydra down cycles")
			continue
		}
		h.Run(t, "hydra down --purge cycles")
		h.Unchanged(t, before)
		if h.Run(t, others) != othersBefore || t.Failed() {
			t.Fatalf("after cycle %d: %s", cycle+1, h.Run(t, others))
		}
	}
}
