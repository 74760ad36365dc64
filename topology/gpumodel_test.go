package topology

import (
	"testing"
)

func TestNamesAndIDsGiveTheClass(t *testing.T) {
	for want, names := range map[GPUClass][]string{
		GPUGeForce:    {"GA102 [GeForce RTX 3090]", "NVIDIA GeForce RTX 5090", "GV100 [TITAN V]"},
		GPUIntegrated: {"GB20B [GB10]", "NVIDIA GB10"},
		GPUCapable: {
			"GH100 [H100 SXM5 80GB]", "NVIDIA A100-SXM4-40GB", "AD102GL [L40S]", "Tesla T4",
			"NVIDIA RTX 4000 SFF Ada Generation", "NVIDIA RTX A6000", "NVIDIA GH200 480GB",
		},
		GPUUnknown: {"GB202", "GA102 [CMP 90HX]", ""},
	} {
		for _, name := range names {
			if got := (&Device{VendorID: VendorNVIDIA, DeviceID: 1, Name: name}).GPUClass(); got != want {
				t.Errorf("%q is of class %d, not %d", name, got, want)
			}
		}
	}
	unnamed, otherVendors := &Device{VendorID: VendorNVIDIA, DeviceID: 0x2b85}, &Device{VendorID: vendorAMD, Name: "A100"}
	if unnamed.GPUClass() != GPUGeForce || otherVendors.GPUClass() != GPUUnknown {
		t.Error("the IDs were not heeded")
	}
}
