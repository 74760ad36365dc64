//go:build rig

package test

import (
	"fmt"
	"strings"
	"testing"

	"hydra/test/internal/rig"
)

// hostdevs counts the domain's host devices in its live and stored definitions.
func hostdevs(t *testing.T, r *rig.Rig, live, stored int) {
	t.Helper()
	got := r.Run(t, `for flag in "" --inactive; do virsh dumpxml $flag theirs | grep -c '<hostdev' || true; done`)
	if want := fmt.Sprintf("%d\n%d", live, stored); got != want {
		t.Errorf("want %q host devices live and stored, got %q", want, got)
	}
}

// guestSees waits until a guest's interfaces and PCI devices include something, or do not.
func guestSees(t *testing.T, r *rig.Rig, text string, want bool) {
	t.Helper()
	until := map[bool]string{true: "until", false: "while"}[want]
	script := fmt.Sprintf(`timeout 60 sh -c '%s grep -qs %s /sys/class/net/*/address /sys/bus/pci/devices/*/device; do sleep 0.2; done'`, until, text)
	if result := r.Guest(t, "theirs", script); result.ExitCode != 0 {
		t.Errorf("that the guest sees %s should be %v: %s", text, want, result)
	}
}

func TestHotplug(t *testing.T) {
	r := standard(t)
	createVFs(t, r, pf0, "--count 2")
	createVFs(t, r, pf1, "--count 2 --vlan 9")
	withStoppedVM(t, r, "theirs")
	const describe = "udevadm settle; ip link show " + pf1 + " | grep vf; virsh dumpxml theirs | grep -v seclabel; virsh dumpxml --inactive theirs"
	attach := func(t *testing.T, arguments string) { t.Helper(); r.Run(t, "hydra vm attach theirs "+arguments) }
	detach := func(t *testing.T, arguments string) { t.Helper(); r.Run(t, "hydra vm detach theirs "+arguments) }

	// A VF that a stopped VM gets is there when it starts, and can then be unplugged.
	attach(t, pf0+"/1 --mac 02:00:00:00:00:01")
	r.Run(t, `virsh start theirs; timeout 600 sh -c 'until virsh dumpxml theirs | grep -q "state=.connected"; do sleep 1; done'`)
	guestSees(t, r, "02:00:00:00:00:01", true)
	detach(t, pf0)
	hostdevs(t, r, 0, 0)
	host, before := r.Host(t), r.Run(t, describe)
	leftNothing := func(t *testing.T) {
		t.Helper()
		if now := r.Run(t, describe); now != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, now)
		}
		r.Unchanged(t, host)
	}

	t.Run("in and out, again and again", func(t *testing.T) {
		for round := range map[bool]int{false: 3, true: 10}[soaking] {
			mac := fmt.Sprintf("02:00:00:00:01:%02x", round)
			attach(t, pf1+" --vlan 20 --mac "+mac)
			guestSees(t, r, mac, true)
			if round == 0 {
				hostdevs(t, r, 1, 1)
				r.Refuses(t, "hydra vm attach theirs "+pf1+"/0", 0, "Nothing to change")
			}
			detach(t, pf1+"/0")
		}
		guestSees(t, r, "0x10ca", false)
		leftNothing(t)
	})

	t.Run("a GPU, its nearest VF, and then no port is free", func(t *testing.T) {
		attach(t, "82:00.0")
		attach(t, "nearest")
		guestSees(t, r, "0x1050", true)
		var listed listing
		r.JSON(t, "hydra vf list -o json "+pf1, &listed)
		if vf := listed.PFs[0].VFs[0]; strings.Join(vf.VMs, " ") != "theirs" || vf.Driver != "vfio-pci" {
			t.Errorf("the VF beside the GPU is %+v", vf)
		}
		r.Refuses(t, "hydra vm list", 0, gpu1, "VF 0 of "+pf1)
		r.Refuses(t, "hydra vm attach theirs "+pf0, 1, "0 free PCIe ports")
		// Writing to sriov_numvfs here would block past any signal.
		r.Refuses(t, "timeout -s KILL 60 hydra vf delete "+pf1, 1, "belongs to the VM theirs (running)")
		r.Refuses(t, "hydra vf set "+pf1+" 0 --max-rate 100", 1, "--while-in-use")
		r.Run(t, "hydra vf set "+pf1+" 0 --max-rate 100 --while-in-use; hydra vf set "+pf1+" 0 --max-rate 0 --while-in-use")
		hostdevs(t, r, 2, 2)
		detach(t, pf1)
		detach(t, gpu1)
		hostdevs(t, r, 0, 0)
		if driver := r.Run(t, "basename $(readlink /sys/bus/pci/devices/"+gpu1+"/driver)"); driver != "virtio-pci" {
			t.Errorf("the GPU is left on %s", driver)
		}
	})

	t.Run("a paused guest cannot let go", func(t *testing.T) {
		attach(t, pf1+"/1 --vlan 30")
		guestSees(t, r, "0x10ca", true)
		r.Run(t, "virsh suspend theirs")
		r.Refuses(t, "timeout -s KILL 60 hydra vm detach theirs "+pf1+"/1 --timeout 3s", 1, "did not let go within 3s", "theirs still has")
		hostdevs(t, r, 1, 1)
		if vlan := r.VFs(t, pf1)[1].VLAN(); vlan != 30 {
			t.Errorf("the VF's VLAN became %d under the guest", vlan)
		}
		r.Run(t, "virsh resume theirs")
		detach(t, pf1+"/1")
		hostdevs(t, r, 0, 0)
		driversSeeTheMACs(t, r, pf1)
	})

	t.Run("a whole PF", func(t *testing.T) {
		r.Run(t, "hydra vf delete "+pf0)
		attach(t, pf0+" --whole")
		guestSees(t, r, "0x10c9", true)
		detach(t, pf0Address)
		r.Run(t, "udevadm settle; ip link show "+pf0)
	})
}
