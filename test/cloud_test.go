//go:build rig

package test

import (
	"strings"
	"testing"
)

// The real cloud-init, netplan and systemd read the seed that the quick guest
// reads with an init of its own.
func TestCloudInitSetsUpAGuest(t *testing.T) {
	r := standard(t)
	planned := up(t, r, writeLab(t, r, "cloud", `
networks: {rdma: {subnet: 192.168.100.0/24}}
vms:
  stock: {image: debian-13-cloud.qcow2, memory: 768MiB, disk: 3GiB, nics: [{mac: 52:54:00:12:34:57}]}
  quick: {}
`))
	hasPlannedNICs(t, r, "cloud", planned, "igbvf")
	seen := r.Guest(t, "cloud-stock", "hostname; cat /run/cloud-init/cloud-id /proc/1/comm /sys/block/vda/size")
	if want := "stock\nnocloud\nsystemd\n6291456"; seen.Stdout != want {
		t.Errorf("want %q, got %s", want, seen)
	}
	measuresSoftRoCE(t, r, "cloud", "softroce-vf")
	if result := r.Try(t, "hydra down cloud"); result.ExitCode != 0 || strings.Contains(result.Stderr, "power was cut") {
		t.Errorf("the guests did not shut down cleanly: %s", result)
	}
}
