//go:build rig

package test

import (
	"fmt"
	"strings"
	"testing"

	"hydra/test/internal/testhost"
)

// hostdevs counts the domain's host devices in its live and stored definitions.
func hostdevs(t *testing.T, h *testhost.Host, live, stored int) {
	t.Helper()
	got := h.Run(t, `for flag in "" --inactive; do virsh dumpxml $flag theirs | grep -c '<hostdev' || true; done`)
	if want := fmt.Sprintf("%d\n%d", live, stored); got != want {
		t.Errorf("want %q host devices live and stored, got %q", want, got)
	}
}

// guestSees waits until a guest's interfaces and PCI devices include something, or do not.
func guestSees(t *testing.T, h *testhost.Host, text string, want bool) {
	t.Helper()
	until := "while"
	if want {
		until = "until"
	}
	script := fmt.Sprintf(`timeout 60 sh -c '%s grep -qs %s /sys/class/net/*/address /sys/bus/pci/devices/*/device; do sleep 0.2; done'`,
		until, text)
	if result := h.Guest(t, "theirs", script); result.ExitCode != 0 {
		t.Errorf("that the guest sees %s should be %v: %s", text, want, result)
	}
}

func TestHotplug(t *testing.T) {
	h := standard(t)
	createVFs(t, h, pf0, "--count 2")
	createVFs(t, h, pf1, "--count 2 --vlan 9")
	withStoppedVM(t, h, "theirs")
	const describe = "udevadm settle; ip link show " +
		pf1 + " | grep vf; virsh dumpxml theirs | grep -v seclabel; virsh dumpxml --inactive theirs"
	attach := func(t *testing.T, arguments string) { t.Helper(); h.Run(t, "hydra vm attach theirs "+arguments) }
	detach := func(t *testing.T, arguments string) { t.Helper(); h.Run(t, "hydra vm detach theirs "+arguments) }

	// A VF that a stopped VM gets is there when it starts, and can then be unplugged.
	attach(t, pf0+"/1 --mac 02:00:00:00:00:01")
	h.Run(t, `virsh start theirs; await 'sleep 1; virsh dumpxml theirs | grep state=.connected' 600`)
	guestSees(t, h, "02:00:00:00:00:01", true)
	detach(t, pf0)
	hostdevs(t, h, 0, 0)
	host, before := h.Describe(t), h.Run(t, describe)
	leftNothing := func(t *testing.T) {
		t.Helper()
		if now := h.Run(t, describe); now != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, now)
		}
		h.Unchanged(t, host)
	}

	t.Run("in and out, again and again", func(t *testing.T) {
		for round := range rounds(3, 10) {
			mac := fmt.Sprintf("02:00:00:00:01:%02x", round)
			attach(t, pf1+" --vlan 20 --mac "+mac)
			guestSees(t, h, mac, true)
			if round == 0 {
				hostdevs(t, h, 1, 1)
				h.Says(t, "hydra vm attach theirs "+pf1+"/0", "Nothing to change")
			}
			detach(t, pf1+"/0")
		}
		guestSees(t, h, "0x10ca", false)
		leftNothing(t)
	})

	t.Run("a GPU, its nearest VF, and then no port is free", func(t *testing.T) {
		attach(t, "82:00.0")
		attach(t, "nearest")
		guestSees(t, h, "0x1050", true)
		var listed listing
		h.JSON(t, "hydra vf list -o json "+pf1, &listed)
		if vf := listed.PFs[0].VFs[0]; strings.Join(vf.VMs, " ") != "theirs" || vf.Driver != "vfio-pci" {
			t.Errorf("the VF beside the GPU is %+v", vf)
		}
		h.Says(t, "hydra vm list", gpu1, "VF 0 of "+pf1)
		h.Refuses(t, "hydra vm attach theirs "+pf0, 1, "0 free PCIe ports")
		// Writing to sriov_numvfs here would block past any signal.
		h.Refuses(t, "timeout -s KILL 60 hydra vf delete "+pf1, 1, "belongs to the VM theirs (running)")
		h.Refuses(t, "hydra vf set "+pf1+" 0 --max-rate 100", 1, "--while-in-use")
		h.Run(t, "hydra vf set "+pf1+" 0 --max-rate 100 --while-in-use; hydra vf set "+pf1+" 0 --max-rate 0 --while-in-use")
		hostdevs(t, h, 2, 2)
		detach(t, pf1)
		detach(t, gpu1)
		hostdevs(t, h, 0, 0)
		if driver := h.Run(t, "basename $(readlink /sys/bus/pci/devices/"+gpu1+"/driver)"); driver != "virtio-pci" {
			t.Errorf("the GPU is left on %s", driver)
		}
	})

	t.Run("a paused guest cannot let go", func(t *testing.T) {
		attach(t, pf1+"/1 --vlan 30")
		guestSees(t, h, "0x10ca", true)
		h.Run(t, "virsh suspend theirs")
		h.Refuses(t, "timeout -s KILL 60 hydra vm detach theirs "+pf1+"/1 --timeout 3s", 1, "did not let go within 3s", "theirs still has")
		hostdevs(t, h, 1, 1)
		if vlan := h.VFs(t, pf1)[1].VLAN(); vlan != 30 {
			t.Errorf("the VF's VLAN became %d under the guest", vlan)
		}
		h.Run(t, "virsh resume theirs")
		detach(t, pf1+"/1")
		hostdevs(t, h, 0, 0)
		driversSeeTheMACs(t, h, pf1)
	})

	t.Run("a whole PF", func(t *testing.T) {
		h.Run(t, "hydra vf delete "+pf0)
		attach(t, pf0+" --whole")
		guestSees(t, h, "0x10c9", true)
		detach(t, pf0Address)
		h.Run(t, "udevadm settle; ip link show "+pf0)
	})
}
