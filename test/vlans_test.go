//go:build rig

package test

import (
	"fmt"
	"testing"
)

// Each guest has a NIC on a shared VLAN and one on a VLAN of its own, so one
// boot gives the control too. The VFs are an administrator's, made beforehand.
func TestVLANsKeepGuestsApart(t *testing.T) {
	h := standard(t)
	t.Cleanup(func() { h.Run(t, "echo 0 >/sys/class/net/"+pf1+"/device/sriov_numvfs; ip link set "+pf1+" down") })
	h.Run(t, fmt.Sprintf(`ip link set %s up; cd /sys/class/net/%[1]s/device; modprobe igbvf; echo 5 >sriov_numvfs; udevadm settle
		for i in 0 1 2 3 4; do
			address=$(basename "$(readlink virtfn$i)")
			ip link set %[1]s vf $i mac 02:00:00:00:00:0$i vlan 9
			echo "$address" >/sys/bus/pci/drivers/igbvf/unbind
			echo "$address" >/sys/bus/pci/drivers_probe
		done; udevadm settle
		ip address add 198.51.100.1/24 dev "$(ls virtfn0/net)"`, pf1))
	withAdministratorsVFs := h.Describe(t)
	t.Cleanup(func() { h.Unchanged(t, withAdministratorsVFs) })

	planned := up(t, h, writeLab(t, h, "vlans", `
networks:
  shared: {subnet: 192.168.10.0/24, vlan: 10, pf: `+pf1+`}
  split: {subnet: 192.168.20.0/24, pf: "81:00.0"}
vms:
  a: {nics: [shared, {network: split, vlan: 21, mac: 52-54-00-AA-00-01}]}
  b: {nics: [shared, {network: split, vlan: 22, address: 192.168.20.99}]}
`))
	hasPlannedNICs(t, h, "vlans", planned, "igbvf")
	nics := planned.Placement
	if nics[0].VF != 1 || nics[1].MAC != "52:54:00:aa:00:01" || nics[3].ip() != "192.168.20.99" {
		t.Errorf("VF 0 is the host's, and pins must hold: %+v", nics)
	}
	if !h.Pings(t, "vlans-a", nics[2].ip()) {
		t.Error("guests on one VLAN cannot reach each other")
	}
	if h.Pings(t, "vlans-a", nics[3].ip()) {
		t.Error("guests on different VLANs reach each other")
	}
	h.Run(t, fmt.Sprintf("ip link set %s vf %d vlan 21", pf1, nics[3].VF))
	if !h.Pings(t, "vlans-a", nics[3].ip()) {
		t.Error("the VLAN was not what kept them apart")
	}
	h.Run(t, fmt.Sprintf("ip link set %s vf %d vlan 22", pf1, nics[3].VF))
}
