package vm

import (
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// Layout is what of a domain's definition bears on its host devices.
type Layout struct {
	// Memory is the most that it can have, and HardLimit is 0 for none. Both are in bytes.
	Memory    uint64 `json:"memory"`
	HardLimit uint64 `json:"hard_limit,omitempty"`
	// IOMMU says that it has a virtual one.
	IOMMU    bool `json:"iommu,omitempty"`
	Switches int  `json:"switches"`
	// Window is the 64-bit PCI window that the firmware is given; 0 for its own choice.
	Window          uint64 `json:"window,omitempty"`
	HostAddressBits bool   `json:"host_address_bits,omitempty"`
}

// layoutOf takes a definition as libvirt prints it, with sizes in KiB.
func layoutOf(domain *libvirtxml.Domain) *Layout {
	layout := &Layout{IOMMU: domain.Devices.IOMMU != nil}
	if domain.MaximumMemory != nil {
		layout.Memory = uint64(domain.MaximumMemory.Value) << 10
	} else if domain.Memory != nil {
		layout.Memory = uint64(domain.Memory.Value) << 10
	}
	if tune := domain.MemoryTune; tune != nil && tune.HardLimit != nil {
		layout.HardLimit = tune.HardLimit.Value << 10
	}
	// QEMU passes the host's bits on with its CPU.
	layout.HostAddressBits = domain.CPU != nil && (domain.CPU.MaxPhysAddr != nil || domain.CPU.Mode == "host-passthrough")
	for _, controller := range domain.Devices.Controllers {
		if controller.Model == "pcie-switch-upstream-port" {
			layout.Switches++
		}
	}
	for i := 0; domain.QEMUCommandline != nil && i < len(domain.QEMUCommandline.Args); i++ {
		_, value, _ := strings.Cut(domain.QEMUCommandline.Args[i].Value, "X-PciMmio64Mb,")
		var mib uint64
		if _, err := fmt.Sscanf(value, "string=%d", &mib); err == nil {
			layout.Window = mib << 20
		}
	}
	return layout
}
