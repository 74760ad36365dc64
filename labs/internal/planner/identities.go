package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/identity"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/labs/internal/record"
	"hydra/topology"
	"hydra/vf"
)

// identify gives a placed NIC its MAC or GUID and its VLAN.
func (p *planner) identify(w wish, all []wish) error {
	port, function := p.ports[w.placed.PF], ""
	if w.servesGPU() {
		w.placed.GPU = w.machine.GPUs[w.Rail]
	}
	p.noteFallback(w, port)
	p.noteDistance(w)
	infiniBand := port != nil && port.infiniBand
	if w.Network.Mode != "" && !infiniBand {
		return problem.Input(fmt.Sprintf("the network %s has an ipoib_mode, and %s is Ethernet", w.Network.Name, port.name), "remove it")
	}
	if w.Whole {
		return p.identifyWhole(w, port)
	}
	if port != nil {
		function = port.vfAddress(w.placed.VF)
	}
	settings, err := p.identityOf(w, all, infiniBand, function)
	if err != nil {
		return err
	}
	settings = policy.Overlay(policy.Usable(infiniBand), settings, w.Policy)
	if settings.PortGUID != nil {
		w.placed.GUID = *settings.PortGUID
	} else {
		w.placed.MAC = *settings.MAC
	}
	if settings.VLAN != nil {
		w.placed.VLAN = *settings.VLAN
	}
	if port != nil {
		if err := policy.Supported(p.Host, port.Device, port.name, settings); err != nil {
			return err
		}
		p.settings[steps.VFTarget(port.Address, w.placed.VF)] = settings
	}
	for _, address := range identity.Of(settings) {
		if holder := p.holderOf(address, w, function); holder != "" && !w.had(address) {
			return problem.New(fmt.Sprintf("%s is to get %s, which %s has", w.machine.Name, address, holder), "give that NIC another `mac:` or `guid:`")
		}
	}
	return nil
}

func (p *planner) noteFallback(w wish, port *port) {
	switch {
	case port == nil:
		p.note("the network %s uses SoftRoCE over virtio: software RDMA, never GPUDirect", w.Network.Name)
	case port.rdma:
	case p.lacks(topology.FactInterfaces):
		p.note("the capture does not show whether %s has RDMA, so SoftRoCE is assumed", port.name)
	default:
		p.note("%s has no RDMA of its own, so its guests use SoftRoCE: software RDMA, never GPUDirect", port.name)
	}
}

func (w wish) had(address string) bool {
	return w.before != nil && slices.ContainsFunc(w.before.NICs, func(old record.NIC) bool { return old.MAC == address || old.GUID == address })
}

// holderOf also knows other labs' NICs, whose VFs may not exist at the moment.
func (p *planner) holderOf(address string, w wish, function string) string {
	for _, machine := range p.others {
		for _, nic := range machine.NICs {
			if nic.MAC == address || nic.GUID == address {
				return "the VM " + machine.Domain()
			}
		}
	}
	return policy.Taken(p.Host, address, w.machine.Domain(), function)
}

// identityOf takes the first free address of the network's range, or derives one.
func (p *planner) identityOf(w wish, all []wish, infiniBand bool, function string) (vf.Settings, error) {
	pool, unusable, key := w.Network.MACs, w.Network.GUIDs, "guid_range"
	if infiniBand {
		pool, unusable, key = w.Network.GUIDs, w.Network.MACs, "mac_range"
	}
	if pool.First == "" && unusable.First != "" {
		return vf.Settings{}, problem.Input(fmt.Sprintf("the network %s has a %s, which its NIC's link type has no use for", w.Network.Name, key),
			"use mac_range on Ethernet and guid_range on InfiniBand")
	}
	if pool.First == "" || len(identity.Of(w.Policy)) > 0 {
		return identity.For(infiniBand, p.Host.ID, p.Lab.Name, w.machine.Name, w.placed.Interface), nil
	}
	if allotted := map[bool]string{false: w.allotted.MAC, true: w.allotted.GUID}[infiniBand]; allotted != "" {
		return identity.As(allotted), nil
	}
	if w.old != nil && pool.Contains(w.old.MAC+w.old.GUID) {
		return identity.As(w.old.MAC + w.old.GUID), nil
	}
	for address := range pool.All() {
		inLab := slices.ContainsFunc(all, func(other wish) bool {
			return other.had(address) || other.placed.MAC+other.placed.GUID == address || slices.Contains(identity.Of(other.Policy), address)
		})
		if !inLab && p.holderOf(address, w, function) == "" {
			return identity.As(address), nil
		}
	}
	return vf.Settings{}, rangeIsSpent(pool, w)
}

// assignAddresses counts from .10, which leaves room for hosts and gateways,
// and then uses the addresses below it.
func assignAddresses(wishes []wish, reserved ...netip.Addr) {
	const firstGuest = 10
	used := map[netip.Addr]bool{}
	for _, address := range reserved {
		used[address] = true
	}
	give := func(w wish, address netip.Addr) {
		if !w.placed.Address.IsValid() && !used[address] && w.Network.Subnet.Contains(address) {
			used[address], w.placed.Address = true, netip.PrefixFrom(address, w.Network.Subnet.Bits())
		}
	}
	for _, w := range wishes {
		give(w, cmp.Or(w.Address, w.allotted.Address))
	}
	for _, w := range wishes {
		if w.old != nil {
			give(w, w.old.Address.Addr())
		}
	}
	for _, w := range wishes {
		first, last := w.Network.Hosts()
		for _, skip := range []int{firstGuest - 1, 0} {
			for n, address := 0, first; !w.placed.Address.IsValid() && !last.Less(address); n, address = n+1, address.Next() {
				if n >= skip {
					give(w, address)
				}
			}
		}
	}
}
