package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"hydra/internal/guard"
	"hydra/internal/policy"
	"hydra/internal/problem"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
)

// wish is a NIC of the lab file, with the record that placing fills in.
type wish struct {
	*labfile.NIC
	machine *record.Machine
	placed  *record.NIC
	// old is how the same NIC was placed before, or nil.
	old *record.NIC
}

func (p *planner) place() error {
	var wishes []wish
	for _, spec := range p.Lab.VMs {
		machine := &record.Machine{Lab: p.Lab.Name, Name: spec.Name, CPUs: spec.CPUs, Memory: spec.Memory, NICs: make([]record.NIC, len(spec.NICs))}
		for i, nic := range spec.NICs {
			machine.NICs[i] = record.NIC{Interface: "rdma" + strconv.Itoa(i), Network: nic.Network.Name, Rail: nic.Rail, MTU: nic.Network.MTU}
			w := wish{NIC: nic, machine: machine, placed: &machine.NICs[i]}
			if old := p.existing[spec.Name]; old != nil && i < len(old.NICs) && old.NICs[i].Network == nic.Network.Name {
				w.old = &old.NICs[i]
			}
			wishes = append(wishes, w)
		}
		p.Machines = append(p.Machines, machine)
	}
	if err := p.placeGPUs(); err != nil {
		return err
	}
	// What runs stays where it is, whatever else the lab has gained.
	for _, w := range wishes {
		if w.Rail < len(w.machine.GPUs) {
			w.placed.GPU = w.machine.GPUs[w.Rail]
		}
		if err := p.keep(w); err != nil {
			return err
		}
	}
	for _, w := range wishes {
		if w.placed.Transport == "" {
			if err := p.placeNIC(w, wishes); err != nil {
				return err
			}
		}
		if err := p.identify(w, wishes); err != nil {
			return err
		}
	}
	assignAddresses(wishes)
	return nil
}

func (p *planner) keep(w wish) error {
	if w.old == nil {
		return nil
	}
	if w.old.PF == "" {
		if w.Network.Device != labfile.VF && w.NeedsVF() == "" {
			w.placed.Transport = record.SoftRoCEVirtio
		}
		return nil
	}
	pinned, _ := p.Host.FindNIC(w.PF)
	if w.Network.Device == labfile.Virtio || (w.PF != "" && (pinned == nil || pinned.Address != w.old.PF)) {
		return nil
	}
	fix := "run `hydra down " + p.Lab.Name + "` and bring the lab up again; the VMs' disks are kept"
	pf := p.Host.Topology.Device(w.old.PF)
	if pf == nil || pf.Kind != topology.KindNIC || w.old.VF >= p.portOf(pf).capacity {
		return problem.New(fmt.Sprintf("%s has VF %d of %s, which this host no longer offers", w.machine.Name, w.old.VF, w.old.PF), fix)
	}
	port := p.portOf(pf)
	if !p.isRunning(w.machine) {
		if err := p.stillOurs(port, w); err != nil {
			return err
		}
	}
	p.take(w, port, w.old.VF)
	return nil
}

// stillOurs checks a stopped VM's VF, which anyone may have taken since a reboot.
func (p *planner) stillOurs(port *port, w wish) error {
	if w.old.VF >= len(port.vfs) {
		return cmp.Or(p.unavailable(port), p.unsafe(port))
	}
	return guard.FreeFor(p.Host, port.vfs[w.old.VF], w.machine.Domain())
}

func (p *planner) take(w wish, port *port, index int) {
	port.taken[index], port.named = true, port.named || w.PF != ""
	w.placed.PF, w.placed.VF, w.placed.Transport = port.Address, index, port.transport()
}

func (p *planner) placeNIC(w wish, all []wish) error {
	candidates, err := p.candidates(w, all)
	if err != nil {
		return err
	}
	if len(candidates) == 0 {
		w.placed.Transport = record.SoftRoCEVirtio
		return nil
	}
	if err := guard.IOMMU(p.Host); err != nil {
		return problem.WithFix(err, "or do without VFs: `device: virtio` on the network gives SoftRoCE")
	}
	gpu := p.Host.Topology.Device(w.placed.GPU)
	rank := func(port *port) []int {
		distance, sameRail, sameVM := 0, 1, 0
		if gpu != nil {
			distance = topology.PathBetween(gpu, port.Device).Distance()
		}
		for _, other := range all {
			if other.placed.PF != port.Address {
				continue
			}
			// VFs of one port reach each other whatever the cabling.
			if other.Network == w.Network && other.Rail == w.Rail && gpu == nil {
				sameRail = 0
			}
			if other.machine == w.machine || gpu != nil {
				sameVM++
			}
		}
		return []int{distance, sameRail, port.linkRank(), sameVM}
	}
	slices.SortStableFunc(candidates, func(a, b *port) int { return slices.Compare(rank(a), rank(b)) })
	for _, port := range candidates {
		if index := p.freeVF(port); index >= 0 {
			p.take(w, port, index)
			return nil
		}
	}
	return tooFewVFs(w, candidates)
}

func tooFewVFs(w wish, ports []*port) error {
	var counts []string
	fix := "use fewer NICs or VMs, raise the card's VF limit in its firmware, or use `device: virtio`"
	for _, port := range ports {
		counts = append(counts, fmt.Sprintf("%s has %d, of which this lab can have %d", port.name, port.capacity, len(port.taken)))
		if port.SRIOV != nil && port.SRIOV.TotalVFs != nil && port.capacity < *port.SRIOV.TotalVFs {
			fix = fmt.Sprintf("make more while none is in use: `hydra vf create %s --count %d`", port.name, *port.SRIOV.TotalVFs)
		}
	}
	return problem.New(fmt.Sprintf("too few VFs for %s on the network %s: %s", w.machine.Name, w.Network.Name, strings.Join(counts, "; ")), fix)
}

// candidates returns the ports that a NIC may use; none means virtio.
func (p *planner) candidates(w wish, all []wish) ([]*port, error) {
	if w.Network.Device == labfile.Virtio {
		return nil, nil
	}
	if w.PF != "" {
		pf, err := p.Host.FindNIC(w.PF)
		if err != nil {
			return nil, err
		}
		pinned := p.portOf(pf)
		return []*port{pinned}, cmp.Or(p.unavailable(pinned), p.unsafe(pinned))
	}
	// The network's first NIC decides what the others use.
	peer := slices.IndexFunc(all, func(other wish) bool { return other.Network == w.Network && other.placed.Transport != "" })
	mustBeVF := w.Network.Device == labfile.VF || w.NeedsVF() != "" ||
		slices.ContainsFunc(all, func(other wish) bool {
			return other.Network == w.Network && (other.NeedsVF() != "" || other.placed.PF != "")
		})
	if peer >= 0 && !mustBeVF {
		return nil, nil
	}
	usable, passedOver, err := p.usablePorts()
	if err != nil {
		return nil, err
	}
	for _, reason := range passedOver {
		p.note("not used: %s", reason)
	}
	if peer >= 0 && all[peer].placed.PF != "" {
		usable = slices.DeleteFunc(usable, func(port *port) bool { return port.fabric() != p.ports[all[peer].placed.PF].fabric() })
	}
	if len(usable) == 0 && mustBeVF {
		return nil, problem.New(strings.Join(append([]string{"the network " + w.Network.Name + " needs VFs, and this host has no SR-IOV NIC to take them from"}, passedOver...), "; "),
			"add one, or keep only `subnet`, `vlan` and `mtu` on the network to get SoftRoCE over virtio")
	}
	return bestFabric(p.supporting(usable, w.Policy)), nil
}

// supporting narrows ports to those that have these settings, if any does; if
// none does, the one that is chosen explains why.
func (p *planner) supporting(ports []*port, settings vf.Settings) []*port {
	able := slices.DeleteFunc(slices.Clone(ports), func(port *port) bool { return policy.Supported(p.Host, port.Device, port.name, settings) != nil })
	// A setting must not quietly cost a lab its hardware RDMA.
	if len(able) == 0 || (!bestFabric(able)[0].rdma && bestFabric(ports)[0].rdma) {
		return ports
	}
	return able
}

func bestFabric(ports []*port) []*port {
	if len(ports) == 0 {
		return nil
	}
	best := slices.MinFunc(ports, func(a, b *port) int { return a.fabric() - b.fabric() })
	return slices.DeleteFunc(slices.Clone(ports), func(port *port) bool { return port.fabric() != best.fabric() })
}
