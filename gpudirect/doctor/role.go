package doctor

import (
	"regexp"
	"slices"
	"strings"

	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
)

// Role is what a machine is for, which decides what is right for it.
type Role string

// The roles.
const (
	BareMetal  Role = "bare-metal"
	Hypervisor Role = "hypervisor"
	Guest      Role = "guest"
)

func (e *exam) detectRole() (Role, string) {
	computes := slices.ContainsFunc(e.Topology.GPUs(), func(gpu *topology.Device) bool { return gpu.Driver == "nvidia" || gpu.Driver == "amdgpu" })
	switch {
	case e.Lab != nil:
		return Hypervisor, "it is to run a lab"
	case e.passesThrough() != "":
		return Hypervisor, e.passesThrough()
	case !computes && e.Libvirt != nil:
		return Hypervisor, "it runs libvirt, and no GPU has its own driver"
	case e.isVirtual():
		return Guest, "its hardware is virtual"
	case !computes && (e.loaded("vfio_pci") || strings.Contains(e.text("proc/cmdline"), "vfio")):
		return Hypervisor, "it has vfio-pci, and no GPU has its own driver"
	}
	return BareMetal, "it gives no device to a VM"
}

// passesThrough says how the machine is seen, or may be taken, to give devices to VMs, or "".
func (e *exam) passesThrough() string {
	for _, device := range e.Topology.Devices {
		if vf.IsVFIO(device.Driver) {
			return device.Address + " is bound to " + device.Driver
		}
	}
	for _, domain := range e.domains() {
		if len(domain.Functions) > 0 {
			return "the VM " + domain.Name + " has " + domain.Functions[0].Address
		}
	}
	if strings.HasPrefix(e.Unknown["libvirt"], host.LibvirtIsSilent) {
		return host.LibvirtIsSilent + ", so a VM may have a device"
	}
	return ""
}

var (
	hypervisorFlag = regexp.MustCompile(`(?m)^flags\s*:.* hypervisor\b`)
	virtualMachine = regexp.MustCompile(`QEMU|KVM|VMware|Virtual Machine|OpenStack|Bochs|Google Compute`)
)

func (e *exam) isVirtual() bool {
	const vendorQEMU, vendorVMware = 0x1b36, 0x15ad
	return hypervisorFlag.MatchString(e.text("proc/cpuinfo")) || e.text("sys/hypervisor/type") != "" ||
		(e.text("sys/class/dmi/id/sys_vendor") == "Amazon EC2" && !strings.Contains(e.text("sys/class/dmi/id/product_name"), "metal")) ||
		virtualMachine.MatchString(e.text("sys/class/dmi/id/sys_vendor")+e.text("sys/class/dmi/id/product_name")) ||
		slices.ContainsFunc(e.Topology.Devices, func(d *topology.Device) bool {
			return d.Kind == topology.KindBridge && (d.VendorID == vendorQEMU || d.VendorID == vendorVMware)
		})
}

// IsVirtual says whether a machine is itself a guest, whatever its role.
func IsVirtual(input Input) bool { return newExam(input).isVirtual() }
