package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/placement"
	"hydra/labs/internal/record"
	"hydra/topology"
)

// pairing is a placement problem, with what its indexes stand for.
type pairing struct {
	placement.Problem
	ports []*port
	slots []slot
}

// slot is one GPU of a VM, with the NICs that have yet to be found for it.
type slot struct {
	machine *record.Machine
	rail    int
	wishes  []wish
}

// pairGPUs chooses the remaining GPUs and the ports that serve them.
func (p *planner) pairGPUs(all []wish) error {
	if !slices.ContainsFunc(p.Machines, func(m *record.Machine) bool { return len(m.GPUs) > 0 }) {
		return nil
	}
	if err := guard.IOMMU(p.Host); err != nil {
		return err
	}
	pairs, err := p.pose(all)
	if err != nil {
		return err
	}
	solution := placement.Solve(pairs.Problem)
	if other, better := p.tryRoCE(all, pairs, solution); other != nil {
		pairs, solution = other, better
		p.note("the RoCE NICs are used, since they are nearer to the GPUs than the InfiniBand ones; `pf:` chooses otherwise")
	}
	for i, slot := range pairs.slots {
		slot.machine.GPUs[slot.rail] = pairs.GPUs[solution.GPUs[i]].Address
	}
	if err := p.takePairs(pairs, solution); err != nil {
		return err
	}
	p.explainPairs(pairs, solution)
	return p.checkRequirements(pairs, solution)
}

// tryRoCE returns the pairing without InfiniBand, if that has the better paths.
func (p *planner) tryRoCE(all []wish, first *pairing, solved placement.Solution) (*pairing, placement.Solution) {
	if !slices.ContainsFunc(first.ports, func(port *port) bool { return port.infiniBand }) {
		return nil, solved
	}
	p.preferRoCE = true
	defer func() { p.preferRoCE = false }()
	pairs, err := p.pose(all)
	if err != nil || slices.Equal(pairs.ports, first.ports) {
		return nil, solved
	}
	if solution := placement.Solve(pairs.Problem); solution.HasBetterPathsThan(solved) {
		return pairs, solution
	}
	return nil, solved
}

func (p *planner) pose(all []wish) (pairs *pairing, err error) {
	pairs = &pairing{}
	if pairs.GPUs, err = p.offeredGPUs(); err != nil {
		return nil, err
	}
	for v, machine := range p.Machines {
		for rail, address := range machine.GPUs {
			posed := placement.Slot{VM: v, GPU: placement.Any, Require: p.Lab.VMs[v].Require}
			if address != labfile.AnyGPU {
				posed.GPU = slices.Index(pairs.GPUs, p.Host.Topology.Device(address))
			}
			own := slot{machine: machine, rail: rail}
			for _, w := range all {
				if w.machine != machine || w.Rail != rail || w.placed.Transport != "" {
					continue
				}
				candidates, err := p.candidates(w, all)
				if err != nil {
					return nil, err
				}
				if len(candidates) == 0 {
					w.useVirtio()
					continue
				}
				own.wishes, posed.Needs = append(own.wishes, w), append(posed.Needs, p.offer(pairs, candidates))
			}
			pairs.slots, pairs.Slots = append(pairs.slots, own), append(pairs.Slots, posed)
		}
	}
	return pairs, nil
}

// offer adds ports to the problem, and returns their indexes.
func (p *planner) offer(pairs *pairing, ports []*port) (indexes []int) {
	for _, port := range ports {
		if !slices.Contains(pairs.ports, port) {
			pairs.ports, pairs.Ports = append(pairs.ports, port), append(pairs.Ports, p.asOffered(port))
		}
		indexes = append(indexes, slices.Index(pairs.ports, port))
	}
	return indexes
}

func (p *planner) asOffered(port *port) placement.Port {
	offered := placement.Port{Device: port.Device, Load: len(port.taken) + len(port.reserved), RDMA: p.mayHaveRDMA(port), Live: port.isLive(), Free: 1}
	if !port.whole {
		offered.Free = len(p.freeVFs(port))
	}
	return offered
}

func (p *planner) takePairs(pairs *pairing, solution placement.Solution) error {
	var unserved []wish
	var sought []*port
	for i, slot := range pairs.slots {
		for n, w := range slot.wishes {
			if at := solution.Ports[i][n]; at != placement.None {
				p.takeFrom(w, pairs.ports[at])
				continue
			}
			unserved = append(unserved, w)
			for _, at := range pairs.Slots[i].Needs[n] {
				if !slices.Contains(sought, pairs.ports[at]) {
					sought = append(sought, pairs.ports[at])
				}
			}
		}
	}
	if len(unserved) > 0 {
		return tooFewVFs(unserved, sought)
	}
	return nil
}

func (p *planner) checkRequirements(pairs *pairing, solution placement.Solution) error {
	var shortfalls, paths []string
	for i, slot := range pairs.slots {
		gpu, require := pairs.GPUs[solution.GPUs[i]], pairs.Slots[i].Require
		for _, at := range solution.Ports[i] {
			paths = append(paths, pathName(gpu, pairs.Ports[at].Device))
			if lack := require.Unmet(gpu, pairs.Ports[at]); lack != "" {
				shortfalls = append(shortfalls, fmt.Sprintf("%s requires %s, and would get the GPU %s with %s: %s",
					slot.machine.Name, require, gpu.Address, pairs.ports[at].name, lack))
			}
		}
	}
	if len(shortfalls) == 0 {
		return nil
	}
	best := "the best possible"
	if !solution.BestPaths {
		best = "the best that hydra found"
	}
	cause := fmt.Sprintf("%d of %d GPU-NIC pairs cannot be as required; %s is %s:\n    %s", len(shortfalls), len(paths), best, tally(paths), strings.Join(shortfalls, "\n    "))
	fix := "relax `require:`, use fewer GPUs, or put each GPU under one PCIe switch with an RDMA NIC; `hydra topo` shows the paths"
	if len(p.existing) > 0 {
		fix += ". VMs keep the GPUs that they have until `hydra down " + p.Lab.Name + "`"
	}
	return problem.New(cause, fix)
}

func pathName(a, b *topology.Device) string {
	return cmp.Or(string(topology.PathBetween(a, b)), "unknown")
}

// tally writes "2 PIX, 1 PHB".
func tally(paths []string) string {
	slices.SortFunc(paths, func(a, b string) int { return topology.Path(a).Distance() - topology.Path(b).Distance() })
	var counts []string
	for len(paths) > 0 {
		rest := slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == paths[0] })
		counts, paths = append(counts, fmt.Sprint(len(paths)-len(rest), " ", paths[0])), rest
	}
	return strings.Join(counts, ", ")
}

// checkHardwareRDMA covers the NICs that serve no GPU, too.
func (p *planner) checkHardwareRDMA(all []wish) error {
	var errs []error
	for _, w := range all {
		if port := p.ports[w.placed.PF]; w.vm.Require.GPUDirect && port != nil && !p.mayHaveRDMA(port) {
			errs = append(errs, problem.New(fmt.Sprintf("%s requires GPUDirect, and %s has no RDMA of its own", w.machine.Name, port.name),
				"add an RDMA NIC, or remove `require:` to allow SoftRoCE"))
		}
	}
	return errors.Join(errs...)
}
