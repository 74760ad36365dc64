package planner

import (
	"fmt"
	"maps"
	"slices"

	"hydra/internal/guard"
	"hydra/internal/journal"
	"hydra/internal/problem"
	"hydra/internal/steps"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
)

// spareVFs is how many VFs a PF gets at least. The count cannot change while a
// guest holds one, so spares are what lets a lab grow or a second lab start.
const spareVFs = 8

func (p *planner) add(machine *record.Machine, step journal.Step) {
	if machine != nil {
		step.VM = machine.Name
	}
	p.Steps = append(p.Steps, step)
}

// planDevices lists the changes to PFs, VFs and GPUs.
func (p *planner) planDevices() error {
	for _, address := range slices.Sorted(maps.Keys(p.ports)) {
		if port := p.ports[address]; len(port.taken) > 0 {
			if err := p.planPort(port); err != nil {
				return err
			}
		}
	}
	for _, machine := range p.Machines {
		for _, function := range p.gpuFunctions(machine) {
			if !vf.IsVFIO(function.Driver) {
				p.add(machine, steps.BindVFIO(function.Address, function.Address, function.Driver))
			}
		}
		for _, nic := range machine.NICs {
			if nic.PF != "" {
				p.planVF(machine, p.ports[nic.PF], nic.VF)
			}
		}
	}
	return nil
}

func (p *planner) gpuFunctions(machine *record.Machine) []*topology.Device {
	var functions []*topology.Device
	for _, gpu := range machine.GPUs {
		functions = append(functions, guard.WithCompanions(p.Host, p.Host.Topology.Device(gpu))...)
	}
	return functions
}

func (p *planner) planPort(port *port) error {
	p.Shared = append(p.Shared, steps.KeysOfPF(port.Address)...)
	if port.link == nil || !port.link.Up {
		p.add(nil, steps.LinkUp(port.Address, port.name))
	}
	// A VF's frames must fit through its PF.
	if mtu := p.largestMTU(port); port.link != nil && !port.infiniBand && mtu > port.link.MTU {
		if err := guard.Lifeline(p.Host, port.Device); err != nil {
			return err
		}
		if use := guard.Use(port.link); use != "" && !port.named {
			return problem.New(fmt.Sprintf("the lab needs a larger MTU on %s, which the host uses: %s", port.name, use),
				"name that PF with `pf:` to allow it, or name another")
		}
		p.add(nil, steps.MTU(port.Address, port.name, port.link.MTU, mtu))
	}
	if len(port.vfs) == 0 {
		count := spareVFs
		for _, used := range []map[int]bool{port.taken, port.reserved} {
			for index := range used {
				count = max(count, index+1)
			}
		}
		p.add(nil, steps.Count(port.Address, port.name, 0, min(count, port.capacity), steps.NewVFs{ForGuests: true}))
	}
	return nil
}

func (p *planner) largestMTU(port *port) int {
	mtu := 0
	for _, machine := range p.Machines {
		for _, nic := range machine.NICs {
			if nic.PF == port.Address {
				mtu = max(mtu, nic.MTU)
			}
		}
	}
	return mtu
}

// planVF binds before it sets the identity, so that undoing restores the old
// identity before the host's driver reads it.
func (p *planner) planVF(machine *record.Machine, port *port, index int) {
	target, driver := steps.VFTarget(port.Address, index), ""
	if index < len(port.vfs) {
		driver = port.vfs[index].Driver
	}
	if !vf.IsVFIO(driver) {
		p.add(machine, steps.BindVFIO(target, port.vfName(index), driver))
	}
	want := p.settings[target]
	var have *vf.Settings
	if port.facts != nil {
		if settings, ok := port.facts.VFs[index]; ok {
			have = &settings
		}
	}
	// A VLAN left on the VF by someone else would cut the guest off from its peers.
	if have != nil && want.VLAN == nil && have.VLAN != nil && *have.VLAN != 0 {
		want.VLAN, want.QoS = new(0), new(0)
	}
	if have == nil || !journal.ValueOf(have).Holds(journal.ValueOf(want)) {
		p.add(machine, steps.Settings(port.Address, index, port.vfName(index), have, want))
	}
}
