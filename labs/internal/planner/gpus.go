package planner

import (
	"fmt"
	"slices"
	"strings"

	"hydra/internal/guard"
	"hydra/internal/problem"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// placeGPUs gives out free GPUs, those nearest to a usable NIC first.
func (p *planner) placeGPUs() error {
	wanted, kept := 0, map[string]bool{}
	for i, machine := range p.Machines {
		wanted += p.Lab.VMs[i].GPUs
		if old := p.existing[machine.Name]; old != nil {
			machine.GPUs = slices.Clone(old.GPUs[:min(len(old.GPUs), p.Lab.VMs[i].GPUs)])
		}
		for _, address := range machine.GPUs {
			if err := p.checkKeptGPU(machine, address); err != nil {
				return err
			}
			kept[address] = true
		}
	}
	if wanted == len(kept) {
		return nil
	}
	if err := guard.IOMMU(p.Host); err != nil {
		return err
	}
	free, obstacles := p.freeGPUs(kept)
	if len(free)+len(kept) < wanted {
		return problem.New(strings.Join(append([]string{fmt.Sprintf("the lab needs %d GPUs and can have %d", wanted, len(free)+len(kept))}, obstacles...), "; "),
			"lower `gpus:` in the lab file, or free a GPU")
	}
	for i, machine := range p.Machines {
		for len(machine.GPUs) < p.Lab.VMs[i].GPUs {
			machine.GPUs, free = append(machine.GPUs, free[0].Address), free[1:]
		}
	}
	return nil
}

func (p *planner) checkKeptGPU(machine *record.Machine, address string) error {
	gpu := p.Host.Topology.Device(address)
	if gpu == nil || gpu.Kind != topology.KindGPU {
		return problem.New(fmt.Sprintf("%s has the GPU at %s, and no GPU is there now", machine.Name, address),
			"run `hydra down "+p.Lab.Name+"` and bring the lab up again; the VMs' disks are kept")
	}
	if p.isRunning(machine) {
		return nil
	}
	for _, function := range guard.WithCompanions(p.Host, gpu) {
		if err := guard.FreeFor(p.Host, function, machine.Domain()); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) freeGPUs(kept map[string]bool) (free []*topology.Device, obstacles []string) {
	for _, gpu := range p.Host.Topology.GPUs() {
		if kept[gpu.Address] || p.heldInJournal(gpu.Address) {
			continue
		}
		if err := guard.Assignable(p.Host, guard.WithCompanions(p.Host, gpu)...); err != nil {
			obstacles = append(obstacles, problem.Cause(err))
		} else {
			free = append(free, gpu)
		}
	}
	usable, _, _ := p.usablePorts() // placing the NICs reports what is wrong with them
	ports := bestFabric(usable)
	nearest := func(gpu *topology.Device) int {
		distance := topology.Path("").Distance()
		for _, port := range ports {
			distance = min(distance, topology.PathBetween(gpu, port.Device).Distance())
		}
		return distance
	}
	slices.SortStableFunc(free, func(a, b *topology.Device) int { return nearest(a) - nearest(b) })
	return free, obstacles
}
