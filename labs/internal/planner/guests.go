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

// planGuests lists the changes in libvirt.
func (p *planner) planGuests() error {
	if len(p.Machines) == 0 {
		return nil
	}
	inventory := cmp.Or(p.Host.Libvirt, &vm.Inventory{KVM: true})
	pool, err := p.planPool(inventory)
	if err != nil {
		return err
	}
	if err := p.planNetworks(inventory); err != nil {
		return err
	}
	var errs []error
	for i, machine := range p.Machines {
		base, err := p.planDisk(p.Lab.VMs[i], machine, pool)
		errs = append(errs, err)
		p.planSeed(machine, pool)
		spec := p.domainOf(machine, pool)
		spec.Base, spec.Emulated = base, !inventory.KVM
		p.Domains = append(p.Domains, p.withAddresses(spec))
		p.want(steps.KindDomain, spec.Name)
		if old := p.existing[machine.Name]; old == nil {
			p.add(machine, steps.Define(spec))
		} else if old.Label() != spec.Label {
			errs = append(errs, p.checkNothingAttached(old))
			p.add(machine, steps.Redefine(old.Label(), spec))
		}
	}
	for _, machine := range p.Machines {
		if p.want(steps.KindPower, machine.Domain()); !p.keepsRunning(machine) {
			p.add(machine, steps.Start(machine.Domain()))
		}
	}
	return errors.Join(errs...)
}

func (p *planner) planSeed(machine *record.Machine, pool *vm.Pool) {
	seed := guest.Seed{Hostname: machine.Hostname(), Management: machine.Management, Setup: p.Setups[machine.Name]}
	if len(machine.GPUs) > 0 {
		seed.NCCLTopology = topology.FormatNCCL(p.shapes[machine].Topology)
	}
	// NCCL would wait on a slow rail, so software ones are offered only if there is no other.
	hasHardware := slices.ContainsFunc(machine.NICs, func(nic record.NIC) bool { return nic.Transport == record.Hardware })
	for _, nic := range machine.NICs {
		inGuest := nic.Guest()
		inGuest.Rail = !inGuest.SoftRoCE || !hasHardware
		seed.Interfaces = append(seed.Interfaces, inGuest)
	}
	// The name follows the content, so a seed that was left behind is never stale.
	if machine.Seed == "" || len(p.changes(machine)) > 0 {
		machine.Seed = machine.Name + ".seed-" + seed.Digest() + ".iso"
	}
	if p.want(steps.KindSeed, steps.VolumeTarget(pool.Name, machine.Seed)); !slices.Contains(pool.Volumes, machine.Seed) {
		p.add(machine, steps.Seed(pool.Name, machine.Seed, "create the cloud-init seed of "+machine.Name, seed, p.Program))
	}
}

func (p *planner) domainOf(machine *record.Machine, pool *vm.Pool) vm.Spec {
	s := p.shapes[machine]
	spec := vm.Spec{
		Name: machine.Domain(), Label: machine.Label(), CPUs: machine.CPUs, Memory: machine.Memory, PageSize: machine.PageSize,
		UEFI: machine.UEFI, Window: s.window, HostAddressBits: len(machine.GPUs) > 0 && p.hasLibvirt(libvirtWithAddressBits),
		Nodes: s.nodes, Bridges: s.Bridges,
		Disk: vm.PoolPath(pool.Name, diskName(machine)), Seed: vm.PoolPath(pool.Name, machine.Seed),
	}
	for _, node := range spec.Nodes {
		if node.Pin != nil {
			node.Pin.Strict = machine.Bound[node.Pin.Node] > 0
		}
	}
	if m := machine.Management; m != nil {
		spec.Virtio = append(spec.Virtio, vm.VirtioNIC{Network: managementName(p.Lab.Name, m.Address), MAC: m.MAC})
	}
	for _, nic := range machine.NICs {
		if nic.PF == "" {
			spec.Virtio = append(spec.Virtio, vm.VirtioNIC{Network: networkName(p.Lab.Name, nic), MAC: nic.MAC})
		}
	}
	return spec
}

// withAddresses makes a definition fit to be shown before its VFs exist.
func (p *planner) withAddresses(spec vm.Spec) vm.Spec {
	spec, _ = spec.WithFunctions(func(function string) (string, error) {
		pf, index, isVF := steps.ParseVFTarget(function)
		if !isVF {
			return function, nil
		}
		if address := p.ports[pf].vfAddress(index); address != "" {
			return address, nil
		}
		p.madeUpVFs++
		return fmt.Sprintf("ffff:%02x:%02x.0", p.madeUpVFs>>5, p.madeUpVFs&0x1f), nil
	})
	return spec
}
