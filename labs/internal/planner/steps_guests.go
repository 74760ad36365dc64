package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"hydra/internal/change/steps"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vm"
	"hydra/vm/guest"
)

// plannedGuests is the result of planGuests.
type plannedGuests struct {
	actions
	// machines are the finished records.
	machines []*record.Machine
	// domains name each VF by its step target, since it may not exist yet.
	domains []vm.Spec
}

// planGuests lists the changes in libvirt: the pool, the networks, each VM's disk, seed and domain, and the starts.
func planGuests(base *baseline, vms []*shapedVM, memory boundMemory) (guests plannedGuests, err error) {
	if len(vms) == 0 {
		return plannedGuests{}, nil
	}
	inventory := cmp.Or(base.Host.Libvirt, &vm.Inventory{KVM: true})
	pool, err := guests.addPool(base, inventory)
	if err != nil {
		return plannedGuests{}, err
	}
	if err := guests.addNetworks(inventory, vms); err != nil {
		return plannedGuests{}, err
	}
	var errs []error
	for _, v := range vms {
		backing, err := guests.addDisk(base, v.VM, pool)
		errs = append(errs, err)

		machine := v.machine
		machine.Bound = memory.byVM[v.Name]
		machine.Seed = guests.addSeed(base, v, pool)
		guests.machines = append(guests.machines, &machine)

		spec := domainOf(base, v, &machine, pool)
		spec.Base, spec.Emulated = backing, !inventory.KVM
		guests.domains = append(guests.domains, spec)
		guests.want(steps.KindDomain, spec.Name)
		if v.old == nil {
			guests.addFor(v.Name, steps.Define(spec))
		} else if v.old.Label() != spec.Label {
			errs = append(errs, checkNothingAttached(base, v.old))
			guests.addFor(v.Name, steps.Redefine(v.old.Label(), spec))
		}
	}
	for _, v := range vms {
		guests.want(steps.KindPower, v.machine.Domain())
		if !v.keepsRunning {
			guests.addFor(v.Name, steps.Start(v.machine.Domain()))
		}
	}
	return guests, errors.Join(errs...)
}

// addSeed creates a VM's cloud-init seed unless the pool has it, and returns its volume's name.
func (a *actions) addSeed(base *baseline, v *shapedVM, pool *vm.Pool) string {
	seed := seedOf(base, v)
	// The name follows the content, so a seed that was left behind is never stale.
	name := v.Name + ".seed-" + seed.Digest() + ".iso"
	if v.old != nil && v.old.Seed != "" && len(v.changes) == 0 {
		name = v.old.Seed
	}
	a.want(steps.KindSeed, steps.VolumeTarget(pool.Name, name))
	if !slices.Contains(pool.Volumes, name) {
		a.addFor(v.Name, steps.Seed(pool.Name, name, "create the cloud-init seed of "+v.Name, seed, base.Program))
	}
	return name
}

func seedOf(base *baseline, v *shapedVM) guest.Seed {
	machine := &v.machine
	seed := guest.Seed{Hostname: machine.Hostname(), Management: machine.Management, Setup: base.Setups[v.Name]}
	if len(machine.GPUs) > 0 {
		seed.NCCLTopology = topology.FormatNCCL(v.mirrored.Topology)
	}
	// NCCL would wait on a slow rail, so SoftRoCE ones are offered to it only if there is no other.
	hasHardware := slices.ContainsFunc(machine.NICs, func(nic record.NIC) bool { return nic.Transport == record.Hardware })
	for _, nic := range machine.NICs {
		inGuest := nic.Guest()
		inGuest.Rail = !inGuest.SoftRoCE || !hasHardware
		seed.Interfaces = append(seed.Interfaces, inGuest)
	}
	return seed
}

// domainOf returns the definition of a VM whose record is finished.
func domainOf(base *baseline, v *shapedVM, machine *record.Machine, pool *vm.Pool) vm.Spec {
	spec := vm.Spec{
		Name:            machine.Domain(),
		Label:           machine.Label(),
		CPUs:            machine.CPUs,
		Memory:          machine.Memory,
		PageSize:        machine.PageSize,
		UEFI:            machine.UEFI,
		Window:          v.window,
		HostAddressBits: len(machine.GPUs) > 0 && hasLibvirt(base.Host, libvirtWithAddressBits),
		Bridges:         v.mirrored.Bridges,
		Disk:            vm.PoolPath(pool.Name, diskName(machine.Name)),
		Seed:            vm.PoolPath(pool.Name, machine.Seed),
	}
	for _, node := range v.nodes {
		if node.Pin != nil {
			node.Pin = new(*node.Pin)
			node.Pin.Strict = machine.Bound[node.Pin.Node] > 0
		}
		spec.Nodes = append(spec.Nodes, node)
	}
	if m := machine.Management; m != nil {
		spec.Virtio = append(spec.Virtio, vm.VirtioNIC{Network: managementName(machine.Lab, m.Address), MAC: m.MAC})
	}
	for _, nic := range machine.NICs {
		if nic.PF == "" {
			spec.Virtio = append(spec.Virtio, vm.VirtioNIC{Network: networkName(machine.Lab, nic), MAC: nic.MAC})
		}
	}
	return spec
}

// withVFAddresses returns the definitions with a PCI address for each VF, so that they can be
// shown before the VFs exist. An address that is unknown is made up, in the PCI domain ffff.
func withVFAddresses(domains []vm.Spec, ports *portTable) (shown []vm.Spec) {
	madeUp := 0
	addressOf := func(function string) (string, error) {
		pf, index, isVF := steps.ParseVFTarget(function)
		if !isVF {
			return function, nil
		}
		if address := ports.byAddress[pf].VFAddress(index); address != "" {
			return address, nil
		}
		madeUp++
		return PlaceholderPrefix + fmt.Sprintf("%02x:%02x.0", madeUp>>5, madeUp&0x1f), nil
	}
	for _, spec := range domains {
		spec, _ = spec.WithFunctions(addressOf) // addressOf never fails
		shown = append(shown, spec)
	}
	return shown
}

// PlaceholderPrefix starts the address of a VF whose real address is not known.
const PlaceholderPrefix = "ffff:"
