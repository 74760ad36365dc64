package topology

import "slices"

// RDMASupport says whether a NIC does RDMA in hardware. SoftRoCE does not count.
type RDMASupport int

// The answers of Host.RDMASupport.
const (
	// RDMAUnknown means that no driver has looked, and the model does not tell.
	RDMAUnknown RDMASupport = iota
	// RDMAAbsent means that the NIC's driver gives it an interface and no RDMA device.
	RDMAAbsent
	// RDMAPresent means that the NIC has an RDMA device. Where no driver has looked,
	// it means that the model has one.
	RDMAPresent
	// RDMADriverMissing means that the model does RDMA, but the NIC has only an
	// interface. Usually a module such as mlx5_ib is not loaded.
	RDMADriverMissing
)

// RDMASupport says whether one of the host's NICs does RDMA in hardware.
//
// An interface is the proof that a driver has looked at the NIC. A NIC on
// vfio-pci has none, and nor has any NIC in the output of lspci.
func (h *Host) RDMASupport(nic *Device) RDMASupport {
	driverLooked := h.Unknown[FactInterfaces] == "" && len(nic.Netdevs) > 0
	switch {
	case slices.ContainsFunc(nic.RDMA, func(rdma *RDMADevice) bool { return !rdma.Software }):
		return RDMAPresent
	case isRDMAModel(nic) && driverLooked:
		return RDMADriverMissing
	case isRDMAModel(nic):
		return RDMAPresent
	case driverLooked:
		return RDMAAbsent
	}
	return RDMAUnknown
}

// isRDMAModel says whether a NIC's model is known to do RDMA: Mellanox's cards, AWS's Elastic Fabric
// Adapters and all InfiniBand adapters.
func isRDMAModel(nic *Device) bool {
	const efaFamily = 0xefa // device IDs 0xefa0 and up
	isEFA := nic.VendorID == vendorAmazon && nic.DeviceID>>4 == efaFamily
	class := nic.Class >> 8
	return nic.VendorID == VendorMellanox || isEFA || class == ClassInfiniBand || class == classInfiniBandBus
}
