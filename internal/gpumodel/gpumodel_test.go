package gpumodel

import (
	"testing"

	"hydra/topology"
)

func TestNamesAndIDsGiveTheClass(t *testing.T) {
	for want, names := range map[Class][]string{
		GeForce:    {"GA102 [GeForce RTX 3090]", "NVIDIA GeForce RTX 5090", "GV100 [TITAN V]"},
		Integrated: {"GB20B [GB10]", "NVIDIA GB10"},
		Capable:    {"GH100 [H100 SXM5 80GB]", "NVIDIA A100-SXM4-40GB", "AD102GL [L40S]", "Tesla T4", "NVIDIA RTX 4000 SFF Ada Generation", "NVIDIA RTX A6000", "NVIDIA GH200 480GB"},
		Unknown:    {"GB202", "GA102 [CMP 90HX]", ""},
	} {
		for _, name := range names {
			if got := Of(&topology.Device{VendorID: NVIDIA, DeviceID: 1, Name: name}); got != want {
				t.Errorf("%q is of class %d, not %d", name, got, want)
			}
		}
	}
	if Of(&topology.Device{VendorID: NVIDIA, DeviceID: 0x2b85}) != GeForce || Of(&topology.Device{VendorID: 0x1002, Name: "A100"}) != Unknown {
		t.Error("the IDs were not heeded")
	}
}
