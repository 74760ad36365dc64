package topology

import (
	"slices"
	"strings"
)

// PCI vendor IDs, as in Device.VendorID. NVIDIA's NICs carry Mellanox's.
const (
	VendorMellanox = 0x15b3
	VendorNVIDIA   = 0x10de
)

// ClassInfiniBand is the PCI class and subclass of an InfiniBand controller, as in Device.Class>>8.
const ClassInfiniBand = 0x0207

const (
	vendorAmazon   = 0x1d0f
	vendorAMD      = 0x1002
	vendorBroadcom = 0x1000
	vendorIntel    = 0x8086
	vendorVirtio   = 0x1af4
)

// Class and subclass, the upper 16 bits of Device.Class.
const (
	classEthernet        = 0x0200
	classVGA             = 0x0300
	class3D              = 0x0302
	classHostBridge      = 0x0600
	classPCIBridge       = 0x0604
	classOtherBridge     = 0x0680
	classSemiTransparent = 0x0609
	classInfiniBandBus   = 0x0c06
	classAccelerator     = 0x1200

	baseClassNetwork = 0x02
	baseClassDisplay = 0x03
)

// consoleVendors make only management controllers and emulated displays.
var consoleVendors = map[uint16]string{
	0x0014: "Loongson", 0x1013: "Cirrus Logic", 0x102b: "Matrox", 0x1039: "SiS", 0x103c: "HP",
	0x1106: "VIA", 0x1234: "Bochs", 0x126f: "Silicon Motion", 0x1414: "Hyper-V", 0x1590: "HPE",
	0x15ad: "VMware", 0x18ca: "XGI", 0x19a2: "Emulex", 0x19e5: "Huawei", 0x1a03: "ASPEED",
	0x1ab8: "Parallels", 0x1ae0: "Google", 0x1b36: "QXL", 0x1bd4: "Inspur", 0x1d0f: "Amazon",
	0x5333: "S3", 0x5853: "Xen", 0x80ee: "VirtualBox",
}

// consoleChips are the server consoles of a vendor that also makes GPUs: the
// Rage XL, Radeon 7000 and ES1000.
var consoleChips = map[uint16][]uint16{vendorAMD: {0x4752, 0x5159, 0x515e, 0x515f, 0x5969}}

// vfChips lists the device IDs of common VFs by vendor, to tell them from PFs where pci.ids is not
// installed.
var vfChips = map[uint16][]uint16{
	VendorMellanox: {0x1002, 0x1004, 0x1012, 0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e},
	vendorIntel:    {0x10ca, 0x10ed, 0x1515, 0x1520, 0x154c, 0x1565, 0x15a8, 0x15c5, 0x1889, 0x37cd},
	0x1137:         {0x0071, 0x00cf, 0x02b7}, // Cisco VIC
}

func kindOf(d *Device) Kind {
	base, class := d.Class>>16, d.Class>>8
	switch {
	case d.PF != nil:
		return KindVF
	case class == classPCIBridge, class == classSemiTransparent:
		return KindBridge
	case class == classOtherBridge && d.VendorID == VendorNVIDIA && isNVSwitchChip(d.DeviceID):
		return KindNVSwitch
	case base == baseClassNetwork, class == classInfiniBandBus:
		return KindNIC
	case base == baseClassDisplay && !isConsole(d):
		return KindGPU
	case class == classAccelerator && (d.VendorID == vendorAMD || d.VendorID == VendorNVIDIA):
		return KindGPU
	}
	return KindOther
}

// isNVSwitchChip says whether an NVIDIA device of the class "other bridge" is an NVSwitch. The nForce
// chipsets have that class too, with lower IDs.
func isNVSwitchChip(id uint16) bool { return id == 0 || id >= 0x1ac0 }

// isConsole says whether a display device only drives the machine's console.
func isConsole(d *Device) bool {
	if _, listed := consoleVendors[d.VendorID]; listed {
		return true
	}
	switch d.VendorID {
	case vendorVirtio:
		return d.Class>>8 == classVGA
	case vendorIntel:
		// Graphics built into the processor always take this slot.
		return sameSlot(d.Address, "0000:00:02.0")
	}
	return slices.Contains(consoleChips[d.VendorID], d.DeviceID)
}

// isVFChip says whether d's model exists only as a VF.
func isVFChip(d *Device) bool {
	return slices.Contains(vfChips[d.VendorID], d.DeviceID) ||
		strings.Contains(d.Name, "Virtual Function") || slices.Contains(strings.Fields(d.Name), "VF")
}

// inferVFs finds the VFs in a capture that does not link them to their PFs. A VF model counts as a VF if a
// PF of its vendor is below the same bridge. Otherwise it was passed through to this machine, and counts
// as a NIC.
func inferVFs(devices []*Device) {
	type card struct {
		parent *Device
		vendor uint16
	}
	inferGPUVFs(devices)
	pfs := map[card][]*Device{}
	for _, d := range devices {
		if d.Kind == KindNIC && d.Parent != nil && !isVFChip(d) {
			key := card{d.Parent, d.VendorID}
			pfs[key] = append(pfs[key], d)
		}
	}
	for _, d := range devices {
		candidates := pfs[card{d.Parent, d.VendorID}]
		if d.Kind != KindNIC || len(candidates) == 0 || !isVFChip(d) {
			continue
		}
		d.Kind = KindVF
		if len(candidates) == 1 {
			candidates[0].addVF(d)
		}
	}
}

// inferGPUVFs finds the VFs of NVIDIA GPUs in such a capture. They have the GPU's own device ID, and start
// at function 4 of its slot.
func inferGPUVFs(devices []*Device) {
	for _, pf := range devices {
		bus, isFirst := strings.CutSuffix(pf.Address, "00.0")
		if pf.Kind != KindGPU || pf.VendorID != VendorNVIDIA || !isFirst {
			continue
		}
		twins := slices.DeleteFunc(slices.Clone(devices), func(d *Device) bool {
			return d == pf || d.Kind != KindGPU || d.DeviceID != pf.DeviceID || !strings.HasPrefix(d.Address, bus)
		})
		if len(twins) > 0 && twins[0].Address == bus+"00.4" {
			for _, vf := range twins {
				pf.addVF(vf)
			}
		}
	}
}

// addVF makes vf the next VF of d.
func (d *Device) addVF(vf *Device) {
	if d.SRIOV == nil {
		d.SRIOV = &SRIOV{}
	}
	d.SRIOV.VFs = append(d.SRIOV.VFs, vf)
	vf.PF, vf.Kind = d, KindVF
	vf.Link, vf.MaxLink = nil, nil
}
