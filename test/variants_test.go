//go:build rig

package test

import "testing"

func TestVariantsWithoutAnIOMMUAreRefused(t *testing.T) {
	h := variant(t, "no-iommu")
	before := h.Describe(t)
	refusesUp(t, h, "hydra up vf-pair.yaml", 1, "the IOMMU is off")
	h.Refuses(t, "hydra doctor", 1, "FAIL iommu-active", "no DMAR or IVRS table")
	h.Says(t, "hydra plan softroce.yaml", "SoftRoCE over virtio")
	h.Unchanged(t, before)
}

func TestVariantsWithASharedIOMMUGroupAreRefused(t *testing.T) {
	h := variant(t, "shared-group")
	withStoppedVM(t, h, "theirs")
	lab := writeLab(t, h, "shared", "networks: {rdma: {subnet: 192.168.100.0/24, pf: "+pf0+"}}\nvms: {vm1: {}}")
	during(t, h, "before there are VFs", "true", "true", func(t *testing.T) {
		h.Refuses(t, "hydra up "+lab, 1, "shares IOMMU group", "ACS")
		diagnoses(t, h, "hydra doctor", "fail iommu-group "+pf0Address, "warn pf-up "+pf0Address+", "+pf1Address)
	})
	during(t, h, "with VFs", "hydra vf create "+pf0+" --count 2", "hydra vf delete "+pf0, func(t *testing.T) {
		for _, command := range []string{"up " + lab, "vm attach theirs " + pf0, "vm attach theirs " + pf0 + "/1"} {
			h.Refuses(t, "hydra "+command, 1, "shares IOMMU group", pf0Address)
		}
		h.Refuses(t, "hydra doctor", 1, "FAIL iommu-group", "0000:24:10.0 is in group")
	})
}
