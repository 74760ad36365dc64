package doctor

import "slices"

// Check is one question about a machine. Its code stays for good.
type Check struct {
	Code string
	// Passes says what is so when it passes.
	Passes string
	// Symptom is what a user sees when it does not.
	Symptom string
	// Roles is empty if it applies to all.
	Roles []Role
	Up    UpPolicy
	run   func(*exam)
}

// UpPolicy is what `hydra up` makes of a check.
type UpPolicy int

// The policies. Planning has guards of its own for much that it ignores.
const (
	Ignores UpPolicy = iota
	Notes
	Refuses
)

func (c *Check) appliesTo(role Role) bool { return len(c.Roles) == 0 || slices.Contains(c.Roles, role) }

// Checks lists them from cause to effect, which is the order of their findings.
func Checks() []*Check {
	hypervisor, bareMetal, physical := []Role{Hypervisor}, []Role{BareMetal}, []Role{BareMetal, Hypervisor}
	return []*Check{
		{"gpu-class", "the GPU's model has GPUDirect RDMA", "`Couldn't allocate MR` on a correct set-up", nil, Notes, checkGPUClass},
		{"hardware", "there is an RDMA NIC", "Nothing; a host without one can use SoftRoCE", nil, Ignores, checkHardware},
		{"gpu-reset", "the GPU answers", "A freeze when a guest shuts down; `stuck in D3`", nil, Refuses, checkGPUReset},
		{"gpu-bars", "the GPU's memory has addresses", "`BAR 1: no space`; `PCI I/O region ... is invalid`", nil, Refuses, checkBARsAssigned},
		{"iommu-active", "the IOMMU is on", "vfio-pci fails to probe with `error -22`", nil, Ignores, checkIOMMU},
		{"iommu-group", "each device has an IOMMU group of its own", "`group N is not viable`", nil, Ignores, checkGroups},
		{"reserved-region", "the firmware reserves no memory for the devices", "`ineligible for IOMMU domain attach`", hypervisor, Refuses, checkReservedRegions},
		{"lockdown", "the kernel is not locked down", "mstconfig: `Failed to open the device`; a module's `Key was rejected`", nil, Ignores, checkLockdown},
		{"sriov", "the NIC offers VFs", "No `sriov_numvfs`, or a count is refused", physical, Ignores, checkSRIOV},
		{"vf-mmio", "there is address space for VFs", "`Cannot allocate memory` when making VFs", physical, Refuses, checkVFMemory},
		{"vf-bus", "every VF is within its bridge's reach", "`unknown header type 7f`; `bus ... out of range`", physical, Notes, checkVFBuses},
		{"msix", "an E810 has interrupt vectors left for VFs", "`No space left on device` when making VFs", physical, Notes, checkVectors},
		{"rdma-stack", "the installed RDMA stack is the running one", "Modules that fail with `Unknown symbol`", nil, Ignores, checkRDMAStack},
		{"rdma-driver", "each RDMA NIC has an RDMA device", "`No IB devices found`", nil, Ignores, checkRDMADriver},
		{"gpu-driver", "NVIDIA's driver runs the GPU", "`nvidia-smi` fails", nil, Ignores, checkGPUDriver},
		{"dmabuf", "GPU memory can be registered by DMA-BUF", "`error=93`; `Operation not supported`", nil, Ignores, checkDMABUF},
		{"peermem", "GPU memory can be registered by nvidia-peermem", "`Couldn't allocate MR`; modprobe: `Invalid argument`", nil, Ignores, checkPeermem},
		{"nccl-peermem", "NCCL notices nvidia-peermem", "`GPU Direct RDMA Disabled`", nil, Ignores, checkNCCLSeesPeermem},
		{"bar1", "BAR1 has room for large buffers", "Only large buffers fail to register", nil, Notes, checkBAR1},
		{"gpu-nic-path", "each GPU shares a PCIe switch with an RDMA NIC", "Half the speed, or NCCL stages through host memory", nil, Ignores, checkDistance},
		{"acs-path", "ACS suits the role on the ports between GPU and NIC", "`error 4`, `vendor err 81`; half the speed or less", nil, Notes, checkACS},
		{"ats", "the NIC uses ATS", "Guests get a fraction of the host's speed", nil, Notes, checkATS},
		{"iommu-mode", "the IOMMU does not translate the NIC's transfers", "Hangs; `IO_PAGE_FAULT`", bareMetal, Ignores, checkIOMMUMode},
		{"pcie-link", "PCIe links have their full width", "Half or a quarter of the speed", nil, Notes, checkLinks},
		{"pf-up", "each PF's interface is up", "`Network is down`; `PF still in reset state`", nil, Ignores, checkPFsUp},
		{"vf-guid", "every VF has a GUID", "The connection manager fails or crashes", nil, Ignores, checkGUIDs},
		{"vf-mac", "every VF has a MAC", "A new MAC at each boot", physical, Ignores, checkMACs},
		{"vf-trust", "no untrusted VF needs to change its MAC", "A MAC change is refused; a bond loses traffic", physical, Ignores, checkTrust},
		{"vf-readback", "VFs have the settings that their PF reports", "A reversed or stale GUID", physical, Ignores, checkReadBack},
		{"port-state", "RDMA ports are active", "`Port number 1 state is Down`", nil, Ignores, checkPortStates},
		{"gid", "each RoCE port has a RoCE v2 GID for an address", "`error 12`, `vendor err 129`; `ibv_modify_qp` times out", nil, Ignores, checkGIDs},
		{"mtu", "MTUs agree within this machine", "Retries exceeded on large messages", nil, Ignores, checkMTU},
		{"ipoib", "IPoIB's mode and MTU fit each other", "Slow TCP over InfiniBand", nil, Ignores, checkIPoIB},
		{"subnet", "no two ports answer for one address", "Timeouts; traffic on the wrong port", nil, Ignores, checkSubnets},
		{"port-errors", "ports have counted few errors", "Uneven speed; links that flap", nil, Ignores, checkPortErrors},
		{"providers", "libibverbs has a provider for each device", "`No IB devices found`", nil, Ignores, checkProviders},
		{"memlock", "programs may lock enough memory", "`Cannot allocate memory` when registering", nil, Ignores, checkMemlock},
		{"rxe", "SoftRoCE is available", "`Module rdma_rxe not found`; `Invalid argument`", nil, Ignores, checkSoftRoCE},
		{"gpu-held", "nothing on the host has the GPU open", "Unbinding hangs; `non-zero usage count`", hypervisor, Ignores, checkGPUHolders},
		{"virtualization", "libvirt, QEMU and OVMF can run GPU guests", "Slow guests; no UEFI", hypervisor, Ignores, checkVirtualization},
		{"vf-missing", "the devices that VMs name exist", "A VM fails to start after a reboot", hypervisor, Ignores, checkMissingVFs},
		{"vf-infiniband", "InfiniBand VFs are plain hostdevs", "`operation not supported` for a MAC or VLAN", hypervisor, Ignores, checkInfiniBandAssignment},
		{"qemu-memlock", "QEMU may lock all of each VM's memory", "`cannot limit locked memory`", hypervisor, Ignores, checkQEMUMemlock},
		{"guest-window", "each VM's 64-bit window holds its BARs", "`BAR 1: no space` in the guest", hypervisor, Ignores, checkGuestWindow},
		{"guest-topology", "VMs see the switch between their GPU and NIC", "NCCL turns GPUDirect off in the guest", hypervisor, Ignores, checkGuestTopology},
		{"unplug", "no unplug is unfinished", "`guest is busy`; `Relaying device request to user`", hypervisor, Ignores, checkUnplug},
		{"spare-port", "VMs have a port for hot-plug", "`No more available PCI slots`", hypervisor, Ignores, checkSparePort},
		{"nic-firmware", "cards of one model have one firmware", "One rail behaves unlike the others", nil, Ignores, checkFirmware},
		{"perftest", "perftest can test GPU memory", "`Unsupported memory type`; `unrecognized option`", nil, Ignores, checkPerftest},
		{"nfs-rdma", "NFS can use RDMA", "`mount -o rdma` fails", nil, Ignores, checkNFS},
		{"lab", "the lab can be brought up", "`hydra up` refuses, as for too few VFs", nil, Ignores, checkLab},
	}
}
