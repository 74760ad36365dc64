package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/docker/go-units"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/internal/change/steps"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/mirror"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vm"
	"hydra/vm/guest"
)

// The libvirt versions that brought what a GPU guest uses.
const (
	libvirtWithCliques     = 8_002_000
	libvirtWithAddressBits = 8_007_000
)

// shape is the virtual hardware that follows from a VM's devices.
type shape struct {
	*mirror.Guest
	nodes  []vm.Node
	window uint64
}

// knowsLibvirt is false for a capture that does not show what libvirt can do.
func (p *planner) knowsLibvirt() bool { return p.Host.Libvirt != nil && p.Host.Libvirt.Version != 0 }

func (p *planner) hasLibvirt(version uint64) bool {
	return !p.knowsLibvirt() || p.Host.Libvirt.Version >= version
}

func (p *planner) planShapes() error {
	for i, machine := range p.Machines {
		spec := p.Lab.VMs[i]
		machine.User, machine.Setup = spec.User, p.Setups[spec.Name].Digest()
		machine.RequiresGPUDirect, machine.Thresholds = spec.Require.GPUDirect, p.Lab.Thresholds
		machine.UserData = spec.UserData != labfile.Text{}
		machine.Pinned = *cmp.Or(spec.Pinning, new(len(machine.GPUs) > 0))
		if err := p.chooseFirmware(spec, machine); err != nil {
			return err
		}
		devices := p.devicesOf(machine)
		mirrored, err := mirror.Of(p.Host.Topology.CPU, devices, p.hasLibvirt(libvirtWithCliques))
		if err != nil {
			return fmt.Errorf("%s: %w", machine.Name, err)
		}
		for n := range machine.NICs {
			machine.NICs[n].GuestGPU = mirrored.Addresses[machine.NICs[n].GPU]
		}
		s := &shape{Guest: mirrored, window: mirror.Window(devices)}
		if err := p.shareOut(machine, s); err != nil {
			return err
		}
		p.shapes[machine] = s
		if old := p.existing[machine.Name]; old != nil {
			machine.Bound, machine.Seed = old.Bound, old.Seed
			if p.isCapture() {
				machine.Setup = old.Setup
			}
		}
		p.noteShape(spec, machine, s)
	}
	return nil
}

func (p *planner) noteShape(spec *labfile.VM, machine *record.Machine, s *shape) {
	if machine.CPUs < len(s.nodes) {
		p.note("%s has devices on %d NUMA nodes and fewer CPUs than that, so some have no CPU near them; raise `cpus:`", machine.Name, len(s.nodes))
	}
	if stack := spec.Stack; stack != nil && len(machine.GPUs) > 0 && stack.Driver != guest.None {
		if len(stack.Repositories) == 0 && stack.DriverPackages == nil {
			p.note("the stack of %s names no repository, so its image must have NVIDIA's already", machine.Name)
		}
		if disk := max(spec.Disk, p.imageOf(spec).Size); disk != 0 && disk < 10*units.GiB {
			p.note("the disk of %s is under 10 GiB, which may be too small for its stack; raise `disk:`", machine.Name)
		}
	}
	if s.Merged {
		p.note("%s has devices on more host bridges than a guest can have, so it sees one for each NUMA node", machine.Name)
	}
	if s.window != 0 && !machine.UEFI {
		p.note("%s boots with a BIOS, which may not find room for its GPUs' large BARs", machine.Name)
	}
	if len(machine.GPUs) > 0 && !p.hasLibvirt(libvirtWithAddressBits) {
		p.note("this libvirt is older than 8.7, so guests lack the host's address bits and, before 8.2, GPU cliques")
	}
	if spec.Pinning != nil && machine.Pinned && len(s.nodes) == 0 {
		p.note("%s is not pinned, since it has no device on a known NUMA node", machine.Name)
	}
}

func (p *planner) chooseFirmware(spec *labfile.VM, machine *record.Machine) error {
	found := p.imageOf(spec)
	switch {
	case spec.Firmware == labfile.UEFI && found.BIOSOnly:
		return problem.Input(fmt.Sprintf("%s is to boot with UEFI, and %s has no EFI system partition", machine.Name, found.Path), "use another image, or `firmware: bios`")
	case spec.Firmware == labfile.BIOS && found.UEFIOnly:
		return problem.Input(fmt.Sprintf("%s is to boot with a BIOS, and %s has no boot sector", machine.Name, found.Path), "use another image, or `firmware: uefi`")
	case spec.Firmware == labfile.UEFI || found.UEFIOnly:
		machine.UEFI = true
	case spec.Firmware == labfile.BIOS || len(machine.GPUs) == 0:
	case found.BIOSOnly:
		p.note("%s has no EFI system partition, so its VMs boot with a BIOS", found.Path)
	default:
		machine.UEFI = true
	}
	if machine.UEFI && p.knowsLibvirt() && !p.Host.Libvirt.UEFI {
		return problem.New(machine.Name+" is to boot with UEFI, and libvirt has no such firmware", "install ovmf or edk2-ovmf, or set `firmware: bios`")
	}
	return nil
}

// devicesOf lists what is passed through to a VM.
func (p *planner) devicesOf(machine *record.Machine) (devices []mirror.Device) {
	for _, address := range slices.Concat(machine.GPUs, machine.NVSwitches) {
		device := mirror.Device{Device: p.Host.Topology.Device(address)}
		for _, function := range guard.WithCompanions(p.Host, device.Device) {
			device.Functions, device.BARs = append(device.Functions, function.Address), append(device.BARs, function.BARs...)
		}
		devices = append(devices, device)
	}
	for _, nic := range machine.NICs {
		if port := p.ports[nic.PF]; port != nil {
			// A VF's BARs are no larger than its PF's.
			device := mirror.Device{Device: port.Device, Functions: []string{nic.PF}, BARs: port.BARs}
			if nic.HasVF() {
				device.Functions[0] = steps.VFTarget(nic.PF, nic.VF)
			}
			devices = append(devices, device)
		}
	}
	return devices
}

// shareOut gives each of the guest's nodes an equal part of its CPUs and memory.
func (p *planner) shareOut(machine *record.Machine, s *shape) error {
	count, unit := len(s.HostNodes), max(machine.PageSize, units.MiB)
	if machine.Memory/unit < uint64(count) {
		return problem.Input(fmt.Sprintf("%s has devices on %d NUMA nodes, and fewer huge pages than that", machine.Name, count), "raise `memory:`")
	}
	share := func(total, id int) int { return (total + count - 1 - id) / count }
	nextCPU := 0
	for id, hostNode := range s.HostNodes {
		node := vm.Node{CPUs: share(machine.CPUs, id), Memory: uint64(share(int(machine.Memory/unit), id)) * unit}
		if machine.Pinned {
			node.Pin = p.pinTo(hostNode)
		}
		seen := topology.Node{ID: id}
		for range node.CPUs {
			seen.CPUs, nextCPU = append(seen.CPUs, nextCPU), nextCPU+1
		}
		s.nodes, s.Topology.Nodes = append(s.nodes, node), append(s.Topology.Nodes, seen)
	}
	return nil
}

// pinTo returns nil for a node without memory, which the kernel would refuse.
func (p *planner) pinTo(id int) *vm.Pin {
	pin := &vm.Pin{Node: id}
	for _, node := range p.Host.Topology.Nodes {
		if node.ID == id && node.MemoryBytes != nil && *node.MemoryBytes == 0 {
			return nil
		} else if node.ID == id {
			pin.CPUs = node.CPUs
		}
	}
	return pin
}
