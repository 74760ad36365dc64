package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// withoutOwnClaims is the host as if the lab's VMs had let go of what it gave
// them. Whatever a VM keeps is placed first, so the rest is what an edit frees.
func (p *planner) withoutOwnClaims() *host.State {
	if len(p.existing) == 0 {
		return p.Host
	}
	state, inventory := *p.Host, *p.Host.Libvirt
	state.Libvirt, state.Holders, inventory.Domains = &inventory, maps.Clone(state.Holders), slices.Clone(inventory.Domains)
	for _, machine := range p.existing {
		domain, given := inventory.Domain(machine.Domain()), p.addressesOf(machine)
		domain.Functions = slices.DeleteFunc(slices.Clone(domain.Functions), func(f vm.Function) bool {
			if f.Live && given[f.Address] {
				delete(state.Holders, f.Address)
			}
			return given[f.Address]
		})
	}
	return &state
}

func (p *planner) addressesOf(machine *record.Machine) map[string]bool {
	given := map[string]bool{}
	for _, address := range slices.Concat(machine.GPUs, machine.NVSwitches) {
		given[address] = true
		if device := p.Host.Topology.Device(address); device != nil {
			for _, function := range guard.WithCompanions(p.Host, device) {
				given[function.Address] = true
			}
		}
	}
	for _, nic := range machine.NICs {
		if pf := p.Host.Topology.Device(nic.PF); pf != nil && nic.HasVF() {
			given[p.portOf(pf).vfAddress(nic.VF)] = true
		} else {
			given[nic.PF] = true
		}
	}
	return given
}

// changes is empty for a VM that is new, or can go on running as it is.
func (p *planner) changes(machine *record.Machine) []string {
	if old := p.existing[machine.Name]; old != nil {
		return machine.Changes(old)
	}
	return nil
}

func (p *planner) keepsRunning(machine *record.Machine) bool {
	return p.isRunning(machine) && len(p.changes(machine)) == 0
}

// planStops comes before all other steps, which may need what these VMs hold.
func (p *planner) planStops() error {
	for _, name := range slices.Sorted(maps.Keys(p.existing)) {
		old := p.existing[name]
		at := slices.IndexFunc(p.Machines, func(m *record.Machine) bool { return m.Name == name })
		switch {
		case at < 0:
			if err := p.checkNothingAttached(old); err != nil {
				return err
			}
			why := ", which is no longer in the file; its disk is kept"
			if other := p.Lab.Elsewhere[name]; other != "" {
				why = " from " + p.Lab.Here.Name + ", where its disk stays; on " + other + " it starts with another"
			}
			p.Disruptions = append(p.Disruptions, "remove "+name+why)
		case p.isRunning(old) && !p.keepsRunning(p.Machines[at]):
			p.Disruptions = append(p.Disruptions, "restart "+name+" to change its "+strings.Join(p.changes(p.Machines[at]), " and "))
		default:
			continue
		}
		if p.isRunning(old) {
			p.add(old, steps.Stop(old.Domain()))
			p.stopped = append(p.stopped, old)
		}
	}
	return nil
}

// noteMoves also knows of a VM that moved while the lab was down.
func (p *planner) noteMoves() {
	for _, name := range slices.Sorted(maps.Keys(p.Lab.Elsewhere)) {
		if disk := steps.VolumeTarget(PoolName(p.Lab.Name), diskName(&record.Machine{Name: name})); p.entry(steps.KindDisk, disk) != nil {
			p.note("%s is on %s now, without the disk that it had here, %s", name, p.Lab.Elsewhere[name], vm.PoolPath(disk))
		}
	}
}

// checkNothingAttached finds what a new definition would drop without a word.
func (p *planner) checkNothingAttached(machine *record.Machine) error {
	for _, function := range p.Host.Libvirt.Domain(machine.Domain()).Functions {
		return problem.New(fmt.Sprintf("%s is to change, and has %s, which is not from the lab file", machine.Name, function.Address),
			fmt.Sprintf("run `hydra vm detach %s %s` first", machine.Domain(), function.Address))
	}
	return nil
}

// want marks something that the lab needs, whether or not it takes a step, and
// says whether that is news.
func (p *planner) want(kind, target string) bool {
	key := journal.Key{Kind: kind, Target: target}
	known := p.wanted[key]
	p.wanted[key] = true
	return !known
}

func (p *planner) listLeftovers() {
	for _, entry := range change.Owned(p.Host.Journal, change.LabOwner(p.Lab.Name), false) {
		// The files that persist a lab are not the planner's.
		if entry.Done && entry.Kind != steps.KindFile && !p.wanted[entry.Key] && !slices.Contains(p.Shared, entry.Key) {
			p.Leftovers = append(p.Leftovers, entry)
		}
	}
}
