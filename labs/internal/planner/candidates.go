package planner

import (
	"cmp"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/policy"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/placement"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
)

// needsVFs says whether the file rules virtio out for a network.
func needsVFs(network *labfile.Network, all []wish) bool {
	return network.Device == labfile.VF || network.Device == labfile.Auto && slices.ContainsFunc(all, func(w wish) bool {
		return w.Network == network && (w.NeedsVF() != "" || w.vm.Require != placement.Requirement{})
	})
}

// findPF knows a PF that the guest has by its record, as its interface is gone.
func (p *planner) findPF(w wish) (*topology.Device, error) {
	pf, err := p.Host.FindNIC(w.PF)
	if err != nil && w.Whole && w.old != nil && w.old.Whole && w.old.PFName == w.PF {
		return p.Host.FindNIC(w.old.PF)
	}
	return pf, err
}

// candidates returns the ports that a NIC may use; none means virtio.
func (p *planner) candidates(w wish, all []wish) ([]*port, error) {
	if w.Network.Device == labfile.Virtio {
		return nil, nil
	}
	if w.PF != "" {
		pf, err := p.findPF(w)
		if err != nil {
			return nil, err
		}
		pinned := p.portOf(pf)
		if w.Whole {
			return []*port{pinned}, nil
		}
		return []*port{pinned}, cmp.Or(p.unavailable(pinned), p.unsafe(pinned))
	}
	// What the network has already decides what the rest of it uses.
	if slices.ContainsFunc(all, func(other wish) bool {
		return other.Network == w.Network && other.placed.Transport == record.SoftRoCEVirtio
	}) {
		return nil, nil
	}
	choices := p.usablePorts()
	if choices.err != nil {
		return nil, choices.err
	}
	usable, passedOver := choices.usable, choices.passedOver
	for _, reason := range passedOver {
		p.note("not used: %s", reason)
	}
	if cabled, err := p.namedLink(p.Lab.Here.NIC(w.Network)); err != nil {
		return nil, err
	} else if cabled != nil {
		usable = slices.DeleteFunc(slices.Clone(usable), func(port *port) bool { return port != cabled.port })
		for _, port := range usable {
			port.named = true
		}
	}
	peer := p.portOfPeer(w, all)
	if peer != nil {
		usable = slices.DeleteFunc(slices.Clone(usable), func(port *port) bool { return port.fabric() != peer.fabric() })
	}
	if len(usable) == 0 && (peer != nil || needsVFs(w.Network, all)) {
		return nil, problem.New(strings.Join(append([]string{"the network " + w.Network.Name + " needs VFs, and this host has no SR-IOV NIC to take them from"}, passedOver...), "; "),
			"add one, or keep only `subnet`, `vlan` and `mtu` on the network, and no `require`, to get SoftRoCE over virtio")
	}
	usable = p.supporting(usable, w.Policy)
	roce := slices.DeleteFunc(slices.Clone(usable), func(port *port) bool { return !port.rdma || port.infiniBand })
	if p.preferRoCE && len(roce) > 0 && w.Network.Mode == "" && w.Network.GUIDs.First == "" {
		return roce, nil
	}
	return bestFabric(usable), nil
}

func (p *planner) portOfPeer(w wish, all []wish) *port {
	for _, other := range all {
		if other.Network != w.Network {
			continue
		}
		if other.placed.PF != "" {
			return p.ports[other.placed.PF]
		}
		if other.PF == "" {
			continue
		}
		if pf, err := p.findPF(other); err == nil {
			return p.portOf(pf)
		}
	}
	return nil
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
