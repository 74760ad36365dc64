package planner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/vf"
)

// Endpoint is an address at which the host itself speaks RDMA.
type Endpoint struct {
	record.NIC
	Reason string `json:"-"`

	// link is nil for a VF that the lab takes.
	link *attachment
	// target and name are the interface's, for steps.
	target, name string
}

const memoEndpoint = "endpoint"

// Endpoints returns those for which a lab has changed the host.
func Endpoints(entries []*journal.Entry, lab string) (found []*Endpoint) {
	for _, entry := range entries {
		endpoint := &Endpoint{}
		if entry.OwnedBy(change.LabOwner(lab)) && json.Unmarshal([]byte(entry.Memo[memoEndpoint]), endpoint) == nil &&
			!slices.ContainsFunc(found, func(other *Endpoint) bool { return other.Address == endpoint.Address }) {
			found = append(found, endpoint)
		}
	}
	return found
}

// PlaceEndpoints is the part of Make that finds them, for a lab that should be up.
func PlaceEndpoints(input Input) ([]*Endpoint, error) {
	p, err := newPlanner(input)
	if err != nil {
		return nil, err
	}
	err = p.placeEndpoints()
	return p.Endpoints, err
}

func (p *planner) placeEndpoints() error {
	for _, network := range p.Lab.Networks {
		nic := p.Lab.Here.NIC(network)
		if !nic.Address.IsValid() {
			continue
		}
		endpoint := &Endpoint{NIC: record.NIC{
			Network: network.Name, Address: netip.PrefixFrom(nic.Address, network.Subnet.Bits()), MTU: network.MTU, VLAN: *cmp.Or(network.Policy.VLAN, new(0)),
		}}
		place := p.placeOnLink
		if nic.Device == labfile.VF {
			place = p.placeOnVF
		}
		if err := place(endpoint, nic); err != nil {
			return err
		}
		if endpoint.Transport != record.Hardware {
			p.note("%s has no RDMA of its own, so the host uses SoftRoCE: software RDMA, never GPUDirect", endpoint.name)
		}
		p.Endpoints = append(p.Endpoints, endpoint)
	}
	return nil
}

func (p *planner) placeOnLink(endpoint *Endpoint, nic *labfile.HostNIC) error {
	hasRDMA := func(a *attachment) bool { return a.port != nil && a.port.rdma }
	link, err := p.chooseLink(nic, func(a *attachment) bool {
		return nic.Device == labfile.Auto || hasRDMA(a) == (nic.Device == labfile.PF)
	})
	switch {
	case err != nil:
		return err
	case link.port != nil && link.port.whole:
		return problem.Input(link.Name+" goes to a VM whole, so the host cannot use it", "name another `interface:`")
	case nic.Device == labfile.PF && !hasRDMA(link):
		return problem.New(link.Name+" has no RDMA of its own", "name another `interface:`, or remove `device: pf` to get SoftRoCE")
	case nic.Device == labfile.SoftRoCE && hasRDMA(link):
		return problem.Input(link.Name+" has RDMA in hardware", "remove `device: softroce`, or name another `interface:`")
	}
	endpoint.link, endpoint.target, endpoint.name, endpoint.Reason = link, link.target(), link.Name, link.reason
	endpoint.Interface, endpoint.Transport, endpoint.Whole = link.Name, record.SoftRoCE, true
	if link.port != nil {
		endpoint.PF = link.port.Address
	}
	if hasRDMA(link) {
		endpoint.Transport = record.Hardware
	}
	p.needLink(link, endpoint.MTU)
	return link.checkVLAN(endpoint.VLAN, "use `device: vf`")
}

func (p *planner) placeOnVF(endpoint *Endpoint, nic *labfile.HostNIC) error {
	link, err := p.chooseLink(nic, func(a *attachment) bool { return p.unavailable(a.port) == nil })
	if err != nil {
		return err
	} else if link.port == nil {
		return problem.Input(link.Name+" is not a PCI NIC, so it has no VFs", "name another `interface:`")
	}
	port := link.port
	if err := cmp.Or(p.unavailable(port), p.unsafe(port)); err != nil {
		return err
	}
	index, free := -1, p.freeVFs(port)
	for _, old := range Endpoints(p.Host.Journal, p.Lab.Name) {
		if old.Network == endpoint.Network && old.PF == port.Address && old.HasVF() && !port.taken[old.VF] {
			index = old.VF
		}
	}
	// A VF that waits on VFIO is meant for somebody's guest.
	if at := slices.IndexFunc(free, func(i int) bool { return i >= len(port.vfs) || !vf.IsVFIO(port.vfs[i].Driver) }); index < 0 && at >= 0 {
		index = free[at]
	} else if index < 0 {
		return problem.New(port.name+" has no free VF for the host", "free one, or leave `device: vf` out to use the PF")
	}
	port.taken[index], port.named = true, port.named || link.named
	settings := policy.Overlay(policy.Usable(port.infiniBand), identity.For(port.infiniBand, p.Host.ID, p.Lab.Name, p.Lab.Here.Name, nic.Network.Name), nic.Network.Policy)
	endpoint.PF, endpoint.VF, endpoint.Transport, endpoint.Reason = port.Address, index, port.transport(), link.reason
	endpoint.MAC, endpoint.GUID = *cmp.Or(settings.MAC, new("")), *cmp.Or(settings.PortGUID, new(""))
	endpoint.target, endpoint.name = steps.VFTarget(port.Address, index), port.vfName(index)
	p.settings[endpoint.target] = settings
	return policy.Supported(p.Host, port.Device, port.name, settings)
}

func (p *planner) planEndpoints() error {
	for _, endpoint := range p.Endpoints {
		var link, carrier *host.Interface
		below := endpoint.target
		if endpoint.link == nil {
			link = p.planHostVF(endpoint)
			carrier = link
		} else if link, carrier = endpoint.link.Interface, endpoint.link.Interface; link.Kind == "vlan" {
			// The kernel puts SoftRoCE only on the interface below a VLAN.
			carrier = cmp.Or(p.below(link), link)
			below = carrier.Name
		}
		memo, _ := json.Marshal(endpoint) // it holds nothing that cannot be encoded
		rely := func(step journal.Step, holds bool) {
			if p.Shared, step.Memo = append(p.Shared, step.Key), map[string]string{memoEndpoint: string(memo)}; !holds {
				p.add(nil, step)
			}
		}
		hasAddress := slices.Contains(link.Addresses, endpoint.Address.String())
		if err := p.checkRoutes(endpoint, link); err != nil && !hasAddress {
			return err
		}
		rely(steps.Address(endpoint.target, endpoint.name, endpoint.Address), hasAddress)
		if endpoint.Transport == record.Hardware {
			continue
		}
		device, at := vf.SoftDevice{Type: vf.SoftRoCE}, slices.IndexFunc(carrier.SoftRDMA, func(d vf.SoftDevice) bool { return d.Type == vf.SoftRoCE })
		if device.Netdev, device.Name = carrier.Name, "rxe_"+carrier.Name; endpoint.link == nil {
			device.Netdev, device.Name = below, fmt.Sprintf("rxe_%sv%d", p.ports[endpoint.PF].name, endpoint.VF)
		}
		if at >= 0 {
			device.Name = carrier.SoftRDMA[at].Name
		}
		rely(steps.SoftRDMA(device), at >= 0)
	}
	return nil
}

// planHostVF returns the VF's interface, which is blank if it is yet to come.
func (p *planner) planHostVF(endpoint *Endpoint) *host.Interface {
	port, link := p.ports[endpoint.PF], &host.Interface{MTU: 1500, AnswersAnyARP: true}
	planned := len(p.Steps)
	p.planSettings(nil, port, endpoint.VF)
	// A new identity makes the driver start afresh, and its interface with it.
	if links := p.Host.Network.Of(port.vfAddress(endpoint.VF)); len(links) > 0 && len(p.Steps) == planned {
		link = links[0]
	}
	for _, kind := range []string{steps.KindHostDriver, steps.KindMTU, steps.KindLink} {
		p.want(kind, endpoint.target)
	}
	if endpoint.Interface = link.Name; link.Name == "" {
		p.add(nil, steps.HostDriver(endpoint.target, endpoint.name))
	}
	p.narrowARP(endpoint.target, endpoint.name, link.AnswersAnyARP)
	if endpoint.MTU > link.MTU {
		p.add(nil, steps.MTU(endpoint.target, endpoint.name, link.MTU, endpoint.MTU))
	}
	if !link.Up {
		p.add(nil, steps.LinkUp(endpoint.target, endpoint.name))
	}
	return link
}

// checkRoutes refuses an address that, or whose route, would take traffic from another.
func (p *planner) checkRoutes(endpoint *Endpoint, link *host.Interface) error {
	subnet, network := endpoint.Address.Masked(), p.Host.Network
	if network == nil {
		return nil
	}
	for _, entry := range change.Owned(p.Host.Journal, change.LabOwner(p.Lab.Name), false) {
		switch target, own := steps.ParseAddressTarget(entry.Target); {
		case entry.Kind != steps.KindAddress || !own.Overlaps(subnet):
		case target != endpoint.target || own.Masked() != subnet:
			return problem.New(fmt.Sprintf("the lab has given the host %s, which cannot move to another interface or subnet while the lab is up", own), p.startAfresh())
		case own == endpoint.Address:
			return nil // it was lost, or goes with a VF that starts afresh
		}
	}
	if slices.Contains(network.Anchors, endpoint.Address.Addr()) {
		return problem.Input(endpoint.Address.Addr().String()+" is in use by the host's gateway or an ssh session, so taking it would cut the host off", "give the host another `address:`")
	}
	if slices.ContainsFunc(link.AddressesIn(subnet), func(has netip.Prefix) bool { return has.Masked() == subnet }) {
		return nil
	}
	const fix = "use a subnet that the host does not reach in another way, or name the interface that is in it"
	if at := slices.IndexFunc(network.Routes, subnet.Overlaps); at >= 0 {
		return problem.New(fmt.Sprintf("%s on %s would take traffic from the host's route to %s", endpoint.Address, endpoint.name, network.Routes[at]), fix)
	}
	if at := slices.IndexFunc(network.Anchors, subnet.Contains); at >= 0 {
		return problem.New(fmt.Sprintf("%s on %s would cut the host off from %s, which an ssh session or the default route needs", endpoint.Address, endpoint.name, network.Anchors[at]), fix)
	}
	return nil
}
