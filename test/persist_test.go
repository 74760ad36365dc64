//go:build rig

package test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPersistSurvivesAReboot(t *testing.T) {
	r := standard(t)
	r.Refuses(t, "cp /usr/local/bin/hydra /tmp; /tmp/hydra vf create "+pf1+" --count 1 --persist", 1, "others can change /tmp")

	createVFs(t, r, pf1, "--count 3 --vlan 12 --mtu 2000 --persist")
	r.Run(t, "hydra vf set "+pf1+" 2 --mac 02:00:00:00:00:22 --trust on")
	t.Cleanup(func() { r.Run(t, "hydra softroce down") })
	r.Run(t, "hydra softroce up "+management+" --persist")
	t.Cleanup(func() { r.Refuses(t, "hydra doctor --undo; "+readACS, 0, "001d 001d") })
	r.Run(t, "hydra doctor gpudirect.yaml --fix --persist")
	withStoppedVM(t, r, "theirs")
	r.Run(t, "virsh detach-disk --config theirs vda") // it must start, and need not boot
	t.Cleanup(func() {
		r.Run(t, "virsh destroy theirs || true; hydra vm detach theirs "+pf1)
		if vlan := r.VFs(t, pf1)[2].VLAN(); vlan != 12 {
			t.Errorf("after the detach, the VF has VLAN %d", vlan)
		}
	})
	r.Run(t, "hydra vm attach theirs "+pf1+"/2 --vlan 40; virsh autostart theirs")
	lab := writeLab(t, r, "kept", "networks: {rdma: {subnet: 192.168.100.0/24, pf: "+pf0+", mac_range: 02:00:00:00:02:00}}\nvms: {vm1: {}}")
	planned := up(t, r, lab, "--persist")
	r.Guest(t, "kept-vm1", "echo precious >/root/data; sync")
	before := slices.Concat(r.VFs(t, pf0), r.VFs(t, pf1))
	r.Run(t, "systemd-analyze verify hydra-devices.service hydra-labs.service; virsh destroy kept-vm1")

	r.Reboot(t)
	r.Run(t, `timeout 600 sh -c 'until systemctl show hydra-labs | grep -qE "^(SubState=exited|ActiveState=failed)"; do sleep 2; done'
		systemctl is-active hydra-devices hydra-labs || journalctl -b -u 'hydra-*' >&2; systemctl -q is-active hydra-labs`)
	if diff := cmp.Diff(before, slices.Concat(r.VFs(t, pf0), r.VFs(t, pf1))); diff != "" {
		t.Errorf("the VFs (-before +after the reboot):\n%s", diff)
	}
	r.Refuses(t, "rdma link; ip link show "+pf1+"; "+readACS, 0, "005d 005d", "rxe_"+management+"/1 state ACTIVE", "mtu 2000")
	// libvirt could start this one only if its VF was there first.
	r.Refuses(t, "virsh domstate theirs", 0, "running")
	hasPlannedNICs(t, r, "kept", planned, "igbvf")
	if data := r.Guest(t, "kept-vm1", "cat /root/data"); data.Stdout != "precious" || planned.Placement[0].MAC != "02:00:00:00:02:00" {
		t.Errorf("%s, %+v", data, planned.Placement)
	}

	const record = "/var/lib/hydra/persist/pf-" + pf1Address + ".json"
	r.Refuses(t, "cp "+record+" /tmp/record; trap 'cp /tmp/record "+record+"' EXIT; sed -i s/52:54:00:00:01:02/52:54:00:00:09:09/ "+record+"; hydra restore devices",
		1, "is not at "+pf1Address+" now")
}
