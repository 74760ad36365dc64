package planner

import (
	"fmt"
	"slices"
	"strings"

	"hydra/labs/internal/placement"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// Reason says why a VM got a GPU, one of its interfaces, or both.
func (p *Plan) Reason(machine *record.Machine, gpu, nic string) string {
	var parts []string
	if reason := p.reasons[gpu]; reason != "" {
		parts = append(parts, "GPU: "+reason)
	}
	if reason := p.reasons[machine.Name+"/"+nic]; reason != "" {
		parts = append(parts, "NIC: "+reason)
	}
	return strings.Join(parts, ". ")
}

func (w wish) because(format string, args ...any) {
	w.reasons[w.key()] = fmt.Sprintf(format, args...)
}

func (p *planner) explainPairs(pairs *pairing, solution placement.Solution) {
	for i, slot := range pairs.slots {
		gpu := pairs.GPUs[solution.GPUs[i]]
		if p.reasons[gpu.Address] == "" {
			p.reasons[gpu.Address] = p.whyThisGPU(slot, gpu)
		}
		for n, w := range slot.wishes {
			if w.PF == "" {
				w.because("%s", pairs.whyThisPort(gpu, solution.Ports[i][n], pairs.Slots[i].Needs[n]))
			}
		}
	}
}

func (p *planner) whyThisGPU(slot slot, gpu *topology.Device) string {
	reason := "free"
	if len(slot.wishes) > 0 {
		reason = "of the free ones, it gives the lab its best paths"
	}
	others := slices.Delete(slices.Clone(slot.machine.GPUs), slot.rail, slot.rail+1)
	if len(others) == 0 {
		return reason
	}
	distance := func(address string) int { return topology.PathBetween(gpu, p.Host.Topology.Device(address)).Distance() }
	farthest := slices.MaxFunc(others, func(a, b string) int { return distance(a) - distance(b) })
	return reason + ", and is within " + pathName(gpu, p.Host.Topology.Device(farthest)) + " of the VM's others"
}

func (pairs *pairing) whyThisPort(gpu *topology.Device, chosen int, allowed []int) string {
	distance := func(at int) int { return topology.PathBetween(gpu, pairs.Ports[at].Device).Distance() }
	name, path := pairs.ports[chosen].name, pathName(gpu, pairs.Ports[chosen].Device)
	nearest := slices.MinFunc(allowed, func(a, b int) int { return distance(a) - distance(b) })
	asNear := slices.DeleteFunc(slices.Clone(allowed), func(at int) bool { return distance(at) != distance(chosen) })
	switch {
	case distance(nearest) < distance(chosen):
		return fmt.Sprintf("%s is %s from the GPU; %s is nearer, and has no VF left", name, path, pairs.ports[nearest].name)
	case len(asNear) > 1:
		return fmt.Sprintf("%s is one of the %d nearest to the GPU (%s), which share the load, live links first", name, len(asNear), path)
	}
	return fmt.Sprintf("%s is the nearest to the GPU (%s)", name, path)
}

// noteDistance tells of hardware that could do GPUDirect and will not.
func (p *planner) noteDistance(w wish) {
	gpu, pf := p.Host.Topology.Device(w.placed.GPU), p.Host.Topology.Device(w.placed.PF)
	if gpu == nil || pf == nil || w.placed.Transport != record.Hardware {
		return
	}
	if near := topology.RouteBetween(gpu, pf).NCCLNearEnough; near != nil && !*near {
		p.note("%s has a GPU and NIC that are %s apart, where NCCL does not use GPUDirect unless NCCL_NET_GDR_LEVEL allows it", w.machine.Name, pathName(gpu, pf))
	}
}

// noteStaging tells the owner of several hosts, who may never run the doctor on
// each, of GPUs that no setting can give GPUDirect.
func (p *planner) noteStaging() {
	if p.Lab.Here == nil {
		return
	}
	var staged []string
	for _, gpu := range p.Host.Topology.GPUs() {
		inVM := slices.ContainsFunc(p.Machines, func(m *record.Machine) bool { return slices.Contains(m.GPUs, gpu.Address) })
		if gpu.GPUClass() == topology.GPUGeForce && (inVM || len(p.Endpoints) > 0) {
			staged = append(staged, gpu.Address)
		}
	}
	if len(staged) > 0 {
		p.note("GeForce cards have no GPUDirect RDMA, so the data of %s will stage through host memory", strings.Join(staged, ", "))
	}
}
