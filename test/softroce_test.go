//go:build rig

package test

import (
	"fmt"
	"testing"
)

func TestSoftRoCEOnTheHost(t *testing.T) {
	h := standard(t)
	t.Cleanup(func() { h.Run(t, "hydra softroce down; ip address flush dev "+pf1+"; ip link set "+pf1+" down") })
	h.Says(t, "hydra softroce up --dry-run", "rxe_"+management)
	h.Run(t, "ip link set "+pf1+" up; ip address add 198.51.100.1/24 dev "+pf1+"; await 'grep -q 1 /sys/class/net/"+pf1+"/carrier'")

	var made struct {
		Devices []struct {
			Name, GID string
			Index     int `json:"gid_index"`
		}
	}
	h.JSON(t, "hydra softroce up -o json", &made)
	if len(made.Devices) != 1 || made.Devices[0].GID != "::ffff:198.51.100.1" {
		t.Fatalf("the management NIC is the last choice; got %+v", made)
	}
	device := made.Devices[0]
	h.Says(t, "rdma link; ibv_devinfo -v", "netdev "+pf1, fmt.Sprintf("GID[%3d]:\t\t%s, RoCE v2", device.Index, device.GID))
	h.Says(t, "hydra softroce up", "Nothing to change", "not GPUDirect")
	h.Refuses(t, "hydra softroce up nope", 2, "no interface named")
	h.Refuses(t, "hydra softroce up "+pf1+" --type siw", 1, "cannot load siw")

	during(t, h, "a device that is open stays", holding("/dev/infiniband/uverbs0"), release, func(t *testing.T) {
		h.Refuses(t, "timeout -s KILL 60 hydra softroce down", 1, "(sleep) has it open")
	})
	during(t, h, "a VLAN cannot have one", "ip link add vlan9 link "+pf1+" type vlan id 9", "ip link del vlan9", func(t *testing.T) {
		h.Refuses(t, "hydra softroce up vlan9", 2, "is a VLAN")
	})
	h.Run(t, "hydra softroce down "+device.Name)
	during(t, h, "someone else's stays", "rdma link add theirs type rxe netdev "+pf1, "rdma link delete theirs", func(t *testing.T) {
		h.Says(t, "hydra softroce status", "someone else")
		h.Says(t, "hydra softroce down", "Nothing to change")
		h.Refuses(t, "hydra softroce down "+pf1, 1, "hydra did not make theirs")
	})
}
