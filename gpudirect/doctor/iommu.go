package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/host/software"
	"hydra/topology"
	"hydra/vf"
)

func checkLab(e *exam) {
	if e.Lab == nil {
		return
	} else if e.Lab.Obstacle == nil {
		e.pass(e.Lab.Name, "its plan finds no obstacle")
		return
	}
	_, fix, _ := strings.Cut(e.Lab.Obstacle.Error(), "fix: ")
	e.fail(e.Lab.Name, "the lab cannot be brought up here").because("%s", problem.Cause(e.Lab.Obstacle)).fix(comment(cmp.Or(fix, "see `hydra plan`")))
}

// passable is what could go to a guest: GPUs, and NICs with RDMA or SR-IOV.
func (e *exam) passable() []*topology.Device {
	return slices.Concat(e.gpus, only(e.nics, func(nic *topology.Device) bool { return nic.SRIOV != nil || e.hasRDMA(nic) }))
}

func checkIOMMU(e *exam) {
	tables, cmdline := e.list("sys/firmware/acpi/tables"), e.text("proc/cmdline")
	const summary = "the IOMMU is off, so no device can be given to a VM"
	arguments := "intel_iommu=on iommu=pt"
	if e.Topology.CPU.Vendor == "AuthenticAMD" || slices.Contains(tables, "IVRS") {
		arguments = "iommu=pt"
	}
	switch on := e.Topology.IOMMU; {
	case e.Role == Guest || (e.Role == Hypervisor && len(e.passable()) == 0 && (on == nil || !*on)):
		e.add(Pass, wholeHost, "no IOMMU is needed here").because("this machine has no device to give to a VM")
	case on == nil:
		e.unknown(wholeHost, e.lacks(topology.FactIOMMU))
	case *on:
		e.pass(wholeHost, "devices have IOMMU groups")
	case e.Role == BareMetal:
		e.add(Pass, wholeHost, "the IOMMU is off, which suits bare metal; VMs could get no devices").because("there are no IOMMU groups")
	case len(tables) > 0 && !slices.ContainsFunc(tables, func(name string) bool { return name == "DMAR" || name == "IVRS" || name == "IORT" }):
		e.fail(wholeHost, summary).because("there are no IOMMU groups, and the firmware offers no DMAR or IVRS table").fix("# turn on VT-d or AMD-Vi in the BIOS").reboot()
	case strings.Contains(cmdline, "iommu=on"):
		e.fail(wholeHost, summary).because("there are no IOMMU groups, although the kernel's command line asks for them").fix("# turn on VT-d or AMD-Vi in the BIOS").reboot()
	case strings.Contains(cmdline, "iommu=off"):
		e.fail(wholeHost, summary).because("the kernel's command line is: %s", cmdline).fix("# remove iommu=off, intel_iommu=off or amd_iommu=off from it").reboot()
	default:
		e.fail(wholeHost, summary).because("there are no IOMMU groups; the kernel's command line is: %s", cmp.Or(cmdline, "not shown")).
			fix("# check that VT-d or AMD-Vi is on in the BIOS, and:", e.kernelArguments(arguments)).reboot()
	}
}

func groupFile(device *topology.Device, name string) string {
	return fmt.Sprintf("sys/kernel/iommu_groups/%d/%s", *device.IOMMUGroup, name)
}

func checkIOMMUMode(e *exam) {
	for _, p := range e.candidates() {
		switch {
		case !e.hasRDMA(p.nic):
		case e.Topology.IOMMU == nil:
			e.unknown(wholeHost, e.lacks(topology.FactIOMMU))
		case !*e.Topology.IOMMU:
			e.pass(wholeHost, "there is no IOMMU")
		case p.nic.IOMMUGroup == nil:
			e.unknown(wholeHost, "the source shows no IOMMU group for the NIC")
		default:
			e.judgeIOMMUMode(p.nic)
		}
	}
}

func (e *exam) judgeIOMMUMode(nic *topology.Device) {
	switch mode := e.text(groupFile(nic, "type")); {
	case mode == "":
		e.unknown(wholeHost, e.absent("sys/kernel/iommu_groups/*/type"))
	// Grace reaches its GPU's memory through the IOMMU by design.
	case strings.HasPrefix(mode, "DMA") && e.Topology.CPU.Arch != "aarch64":
		e.warn(wholeHost, "the IOMMU translates the NIC's transfers, which can hang or slow GPUDirect").
			because("the NIC's group is of the type %s\n%s", mode, e.logged(software.PageFault, "")).fix(e.kernelArguments("iommu=pt")).reboot()
	default:
		e.pass(wholeHost, "the NIC's group is of the type %s", mode)
	}
}

func checkGroups(e *exam) {
	members := map[int][]*topology.Device{}
	for _, device := range e.Topology.Devices {
		if device.IOMMUGroup != nil {
			members[*device.IOMMUGroup] = append(members[*device.IOMMUGroup], device)
		}
	}
	for _, device := range e.passable() {
		switch {
		case e.Topology.IOMMU == nil:
			e.unknown(wholeHost, e.lacks(topology.FactIOMMU))
		case e.Role != Hypervisor:
			e.add(Pass, wholeHost, "IOMMU groups matter only on a hypervisor").because("the role is %s", e.Role)
		case device.IOMMUGroup != nil:
			e.judgeGroup(device, members)
		}
	}
}

// judgeGroup judges a PF by its VFs, unless it has no SR-IOV or goes whole.
func (e *exam) judgeGroup(device *topology.Device, members map[int][]*topology.Device) {
	given := device
	byVFs := e.goesByVFs(device)
	for _, function := range vfsOf(device) {
		// One that shares its group speaks for them all.
		if byVFs && function.IOMMUGroup != nil && (given == device || len(members[*function.IOMMUGroup]) > len(members[*given.IOMMUGroup])) {
			given = function
		}
	}
	group := *given.IOMMUGroup
	var strangers, companions []string
	for _, other := range members[group] {
		switch free := other.Driver == "" || other.Driver == "pci-stub" || vf.IsVFIO(other.Driver); {
		case other == given || other.Kind == topology.KindBridge || (vf.IsVFIO(given.Driver) && free):
		case given == device && other.Card() == device.Card():
			if vf.IsVFIO(given.Driver) {
				companions = append(companions, other.Address)
			}
		default:
			strangers = append(strangers, other.Address)
		}
	}
	subject := fmt.Sprint("group ", group)
	const useACS = "# turn on ACS in the BIOS, or move the card to a slot whose port has ACS"
	switch {
	case len(strangers) > 0:
		e.fail(device.Address, "a device shares its IOMMU group, so it cannot go to a VM alone").because("%s is in %s with %s", given.Address, subject, some(strangers)).fix(useACS).reboot()
	case byVFs && given == device && slices.Contains(members[group], device.Parent):
		e.fail(device.Address, "a device shares its IOMMU group, so it cannot go to a VM alone").
			because("%s is in %s with its port %s, which has no ACS, so its VFs would be too", device.Address, subject, device.Parent.Address).fix(useACS).reboot()
	case len(companions) > 0:
		for _, address := range companions {
			e.fail(address, "another function of a card on vfio-pci still has a host driver, so its group is not viable").
				because("%s is in %s with %s", address, subject, device.Address).
				fix("sudo virsh nodedev-detach pci_" + strings.NewReplacer(":", "_", ".", "_").Replace(address))
		}
	default:
		e.pass(device.Address, "%s is in %s", given.Address, subject)
	}
}

func (e *exam) goesByVFs(device *topology.Device) bool {
	return device.SRIOV != nil && !vf.IsVFIO(device.Driver) && !e.goesWhole(device)
}

func (e *exam) goesWhole(nic *topology.Device) bool {
	return e.isPlaced() && slices.ContainsFunc(e.Lab.Uses, func(use Use) bool { return use.Whole && use.NIC == nic.Address })
}

func checkReservedRegions(e *exam) {
	for _, device := range e.passable() {
		given := device
		if e.goesByVFs(device) {
			if len(vfsOf(device)) == 0 {
				continue // firmware reserves for the PF, not for its VFs
			}
			given = vfsOf(device)[0]
		}
		if given.IOMMUGroup == nil {
			continue
		}
		name, evidence := groupFile(given, "reserved_regions"), e.logged(software.NeedsIdentity, given.Address)
		for line := range strings.Lines(e.text(name)) {
			// direct-relaxable does no harm.
			if line = strings.TrimSpace(line); strings.HasSuffix(line, " direct") {
				evidence = "/" + name + " has " + line
			}
		}
		switch {
		case evidence != "":
			e.fail(device.Address, "the firmware reserves memory for a device, so the kernel will not give it to a VM").because("%s", evidence).
				fix("# update the BIOS, or turn off its monitoring of that slot (HPE: Shared Memory features); otherwise use another device").reboot()
		case !e.exists(name):
			e.unknown(device.Address, e.absent("sys/kernel/iommu_groups/*/reserved_regions"))
		default:
			e.pass(device.Address, "its group has no direct region")
		}
	}
}

func checkGPUHolders(e *exam) {
	for _, gpu := range e.gpus {
		switch holders := e.Holders[gpu.Address]; {
		case vf.IsVFIO(gpu.Driver) || (gpu.Driver == "" && e.lacks(topology.FactDrivers) == ""):
			e.pass(gpu.Address, "it has no host driver")
		case e.Holders == nil:
			e.unknown(gpu.Address, e.Unknown["holders"])
		case len(holders) == 0:
			e.pass(gpu.Address, "no process has it open")
		default:
			for _, holder := range holders {
				fix := fmt.Sprintf("sudo kill %d", holder.PID)
				if holder.PID == 0 {
					fix = "sudo systemctl stop display-manager; sudo modprobe -r nvidia_drm"
				} else if strings.HasPrefix(holder.Name, "nvidia-persist") {
					fix = "sudo systemctl stop nvidia-persistenced"
				}
				e.warn(gpu.Address, "the GPU is in use on the host, and unbinding it now would hang").because("%s has it open", holder).fix("# when its work may end:", fix)
			}
		}
	}
}
