package planner

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/record"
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

// planDevices lists the changes to interfaces, PFs, VFs and GPUs.
func (p *planner) planDevices() error {
	var used []*port
	for _, address := range slices.Sorted(maps.Keys(p.ports)) {
		if port := p.ports[address]; len(port.taken) > 0 {
			used = append(used, port)
			// A capture that lacks the interface is taken to have it down, and wide enough.
			link := cmp.Or(port.link, &host.Interface{Name: port.name, Function: address, MTU: math.MaxInt})
			p.needLink(&attachment{Interface: link, port: port, named: port.named}, p.largestMTU(port))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.links)) {
		if err := p.planLink(p.links[name]); err != nil {
			return err
		}
	}
	for _, port := range used {
		p.planCount(port)
	}
	for _, machine := range p.Machines {
		for _, device := range p.devicesOf(machine) {
			for _, function := range device.Functions {
				p.planFunction(machine, function)
			}
		}
	}
	return nil
}

func (p *planner) planFunction(machine *record.Machine, target string) {
	p.want(steps.KindDriver, target)
	if pf, index, isVF := steps.ParseVFTarget(target); isVF {
		p.planVF(machine, p.ports[pf], index)
	} else if function := p.Host.Topology.Device(target); !vf.IsVFIO(function.Driver) {
		p.add(machine, steps.BindVFIO(target, p.Host.Name(function), function.Driver))
	}
}

func (p *planner) planCount(port *port) {
	p.Shared = append(p.Shared, steps.KeysOfPF(port.Address)...)
	if len(port.vfs) == 0 {
		count := spareVFs
		for _, used := range []map[int]bool{port.taken, port.reserved} {
			for index := range used {
				count = max(count, index+1)
			}
		}
		p.add(nil, steps.Count(port.Address, port.name, 0, min(count, port.capacity), steps.NewVFs{ForGuests: true}))
	}
}

// largestMTU is what a PF needs for its VFs' frames to fit through it.
func (p *planner) largestMTU(port *port) int {
	mtu := 0
	if port.infiniBand {
		return 0
	}
	for _, endpoint := range p.Endpoints {
		if endpoint.PF == port.Address {
			mtu = max(mtu, endpoint.MTU)
		}
	}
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
	p.planSettings(machine, port, index)
}

func (p *planner) planSettings(machine *record.Machine, port *port, index int) {
	target := steps.VFTarget(port.Address, index)
	p.want(steps.KindVF, target)
	want := p.withDroppedKeys(target, p.settings[target])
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

// withDroppedKeys puts back the settings that the lab made and names no longer.
func (p *planner) withDroppedKeys(target string, want vf.Settings) vf.Settings {
	var was vf.Settings
	entry := p.entry(steps.KindVF, target)
	if entry == nil || !entry.OwnedBy(change.LabOwner(p.Lab.Name)) || entry.Before.Decode(&was) != nil {
		return want
	}
	dropped := vf.Settings{SpoofCheck: was.SpoofCheck, Trust: was.Trust, LinkState: was.LinkState, MinRate: was.MinRate, MaxRate: was.MaxRate}
	if want.VLAN != nil && *want.VLAN != 0 {
		dropped.QoS, dropped.VLANProtocol = was.QoS, was.VLANProtocol
	}
	return policy.Overlay(dropped, want)
}
