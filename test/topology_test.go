//go:build rig

package test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTopologyLiveEqualsItsSnapshot(t *testing.T) {
	h := standard(t)
	type pair struct{ GPU, NIC, Path string }
	check := func(t *testing.T) {
		var live struct {
			GPUs  []struct{ Address string }
			Pairs []pair
		}
		h.JSON(t, "hydra topo -o json", &live)
		for _, want := range []pair{
			{gpu0, pf0Address, "PIX"}, {gpu1, pf1Address, "PHB"}, {gpu0, pf1Address, "SYS"}, {gpu1, pf0Address, "SYS"},
		} {
			if len(live.GPUs) != 2 || !slices.Contains(live.Pairs, want) {
				t.Errorf("want two GPUs and %v, got %+v", want, live)
			}
		}
		const everyOutput = "for format in text matrix json svg dot nccl; do hydra topo --all -o $format %s; done"
		h.Run(t, "rm -f /tmp/rig.snapshot; hydra snapshot /tmp/rig.snapshot")
		diff := cmp.Diff(h.Run(t, fmt.Sprintf(everyOutput, "")),
			h.Run(t, fmt.Sprintf(everyOutput, "--from /tmp/rig.snapshot")))
		if diff != "" {
			t.Errorf("(-live +snapshot):\n%s", diff)
		}
	}
	t.Run("as booted", check)

	t.Cleanup(func() {
		h.Run(t, "virsh nodedev-reattach pci_0000_23_00_0; echo 0 >/sys/class/net/"+pf0+"/device/sriov_numvfs")
	})
	h.Run(t, "virsh nodedev-detach pci_0000_23_00_0; echo 2 >/sys/class/net/"+pf0+"/device/sriov_numvfs; udevadm settle")
	h.Says(t, "hydra topo", "vfio-pci", "VFs 2/7")
	t.Run("with VFs, and a GPU on vfio-pci", check)

	t.Run("a plan from the snapshot is the live one", func(t *testing.T) {
		var live, captured plan
		h.JSON(t, "hydra plan -o json vf-pair.yaml", &live)
		h.JSON(t, "hydra plan -o json vf-pair.yaml --from /tmp/rig.snapshot", &captured)
		if diff := cmp.Diff(live.Placement, captured.Placement); diff != "" || len(live.Placement) != 2 {
			t.Errorf("(-live +snapshot):\n%s", diff)
		}
	})
}
