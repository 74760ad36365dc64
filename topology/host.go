// Package topology describes what a host is: its PCIe tree, NUMA nodes, IOMMU
// groups, network functions and RDMA ports. It only reads.
//
// A fact that could not be read is a nil pointer or an empty string, never a
// zero that could pass for a measurement.
package topology

// Host is one machine's hardware at one moment.
type Host struct {
	// Devices holds every PCI function, ordered by address.
	Devices []*Device
	// RDMA holds every RDMA device, software ones included, ordered by name.
	RDMA []*RDMADevice
	// IOMMU says whether the kernel has IOMMU groups; nil if the source cannot tell.
	IOMMU *bool
}

// Kind is the role of a PCI function.
type Kind string

// The roles that hydra tells apart.
const (
	KindGPU    Kind = "gpu"
	KindNIC    Kind = "nic" // a network PF; in a guest, also a passed-through VF
	KindVF     Kind = "vf"
	KindBridge Kind = "bridge"
	KindOther  Kind = "other"
)

// Device is one PCI function.
type Device struct {
	Address  string // such as 0000:3b:00.0
	Kind     Kind
	Name     string // from pci.ids
	VendorID uint16
	DeviceID uint16
	Class    uint32 // 24 bits: class, subclass, interface
	Driver   string // empty when unbound or unknown

	NUMANode   *int
	IOMMUGroup *int

	Parent *Device // the bridge above; nil on a root bus
	SRIOV  *SRIOV  // nil without the capability
	PF     *Device // set on a VF

	Netdevs []string
	RDMA    []*RDMADevice
}

// SRIOV is the SR-IOV state of a PF.
type SRIOV struct {
	TotalVFs *int      // sriov_totalvfs
	VFs      []*Device // by VF index, from the virtfnN links
}

// RDMADevice is an entry of /sys/class/infiniband.
type RDMADevice struct {
	Name string
	// Software is true for SoftRoCE and software iWARP.
	Software bool
}

// Path is how far apart two devices are, as nvidia-smi topo -m means it.
type Path string

// The path classes, nearest first.
const (
	PIX  Path = "PIX"  // at most one PCIe switch
	PXB  Path = "PXB"  // several switches, no host bridge
	PHB  Path = "PHB"  // one host bridge
	NODE Path = "NODE" // several host bridges of one NUMA node
	SYS  Path = "SYS"  // across NUMA nodes
)

// Distance orders paths: smaller is nearer, and an unknown path is farthest.
func (p Path) Distance() int {
	nearestFirst := []Path{PIX, PXB, PHB, NODE, SYS}
	for distance, class := range nearestFirst {
		if p == class {
			return distance
		}
	}
	return len(nearestFirst)
}

// Device returns the function at a full PCI address, or nil.
func (h *Host) Device(address string) *Device {
	for _, device := range h.Devices {
		if device.Address == address {
			return device
		}
	}
	return nil
}

// GPUs returns the compute GPUs, without management and console displays.
func (h *Host) GPUs() []*Device { return h.ofKind(KindGPU) }

// NICs returns every network PF and, in a guest, every passed-through VF.
func (h *Host) NICs() []*Device { return h.ofKind(KindNIC) }

func (h *Host) ofKind(kind Kind) []*Device {
	var found []*Device
	for _, device := range h.Devices {
		if device.Kind == kind {
			found = append(found, device)
		}
	}
	return found
}
