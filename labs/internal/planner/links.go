package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/topology"
)

// attachment is the interface by which a host is on one of the lab's networks.
type attachment struct {
	*host.Interface
	// port is the PF that it is or stands on, or nil.
	port   *port
	named  bool
	reason string
}

// interfaces takes each NIC to be up and unused where a capture shows no more.
func (p *planner) interfaces() []*host.Interface {
	if p.Host.Network != nil {
		return p.Host.Network.Interfaces
	}
	var links []*host.Interface
	for _, nic := range p.Host.Topology.NICs() {
		links = append(links, &host.Interface{Name: p.Host.ShortName(nic), Function: nic.Address, Kind: "device", Up: true, Carrier: true, MTU: math.MaxInt})
	}
	return links
}

func (p *planner) below(link *host.Interface) *host.Interface {
	if at := slices.IndexFunc(p.interfaces(), func(lower *host.Interface) bool { return slices.Contains(lower.Uppers, link.Name) }); at >= 0 {
		return p.interfaces()[at]
	}
	return nil
}

func (p *planner) attachmentOf(link *host.Interface, reason string) *attachment {
	a := &attachment{Interface: link, reason: reason}
	// Stacks are shallow; the bound is for a damaged capture.
	for depth := 0; link != nil && link.Function == "" && depth < 8; depth++ {
		link = p.below(link)
	}
	if link != nil {
		if function := p.Host.Topology.Device(link.Function); function != nil {
			a.port = p.portOf(cmp.Or(function.PF, function))
		}
	}
	return a
}

// namedLink returns nil if the file leaves the choice to hydra.
func (p *planner) namedLink(nic *labfile.HostNIC) (*attachment, error) {
	if nic.Interface == "" {
		return nil, nil
	}
	function := p.Host.Find(nic.Interface)
	for _, link := range p.interfaces() {
		if link.Name == nic.Interface || (function != nil && link.Name == p.Host.ShortName(function)) {
			a := p.attachmentOf(link, "the lab file names "+nic.Interface)
			a.named = true
			return a, nil
		}
	}
	return nil, problem.Input(fmt.Sprintf("there is no interface named %q", nic.Interface), "see `ip -br link` there, or leave `interface:` out")
}

// chooseLink prefers an interface that is in the subnet already, then hardware
// RDMA, then the port that the guests use. It takes the host's management path only in the first case.
func (p *planner) chooseLink(nic *labfile.HostNIC, suits func(*attachment) bool) (chosen *attachment, err error) {
	defer func() {
		if chosen != nil {
			p.Interfaces[nic.Network.Name] = chosen.Name
		}
	}()
	if named, err := p.namedLink(nic); named != nil || err != nil {
		return named, err
	}
	var candidates []*attachment
	for _, link := range p.interfaces() {
		if len(link.AddressesIn(nic.Network.Subnet)) > 0 {
			return p.attachmentOf(p.pastOwnVF(link), link.Name+" is in the subnet already"), nil
		}
		a := p.attachmentOf(link, link.Name+" is the first of the best kind of NIC, live links first")
		if a.isPF() && a.port.Kind == topology.KindNIC && !a.port.whole && p.unwise(a.port) == nil && !p.isEnslaved(link) && suits(a) {
			candidates = append(candidates, a)
		}
	}
	if len(candidates) == 0 {
		return nil, problem.New("no spare interface suits the network "+nic.Network.Name, "name the one that is cabled to it, with `interface:` under this host")
	}
	rank := func(a *attachment) []int {
		last := map[bool]int{true: 1}
		return []int{last[len(a.port.taken) == 0], a.port.fabric(), last[!a.Carrier], last[len(a.Addresses) > 0]}
	}
	return slices.MinFunc(candidates, func(a, b *attachment) int { return slices.Compare(rank(a), rank(b)) }), nil
}

// pastOwnVF returns the PF's interface for a VF that the lab gave to the host.
func (p *planner) pastOwnVF(link *host.Interface) *host.Interface {
	for _, own := range Endpoints(p.Host.Journal, p.Lab.Name) {
		if pf := p.Host.Topology.Device(own.PF); pf != nil && own.HasVF() && link.Function == p.portOf(pf).vfAddress(own.VF) {
			return cmp.Or(p.portOf(pf).link, link)
		}
	}
	return link
}

func (a *attachment) isPF() bool { return a.port != nil && a.port.Address == a.Function }

func (p *planner) isEnslaved(link *host.Interface) bool {
	return slices.ContainsFunc(link.Uppers, func(name string) bool {
		upper := p.Host.Network.Interface(name)
		return upper != nil && !slices.Contains([]string{"vlan", "macvlan", "macvtap"}, upper.Kind)
	})
}

// checkVLAN refuses an interface whose frames would lack the network's tag.
func (a *attachment) checkVLAN(vlan int, otherFix string) error {
	if vlan == 0 || a.Kind == "vlan" || (a.named && a.Kind == "bridge") {
		return nil
	}
	return problem.New(fmt.Sprintf("the lab has VLAN %d, and %s is not a VLAN's interface", vlan, a.Name), "make one and name it with `interface:`, or "+otherFix)
}

// planUplinks puts virtio NICs on the wire, where their network has other hosts.
func (p *planner) planUplinks() error {
	for i, machine := range p.Machines {
		for n, wanted := range p.Lab.VMs[i].NICs {
			nic := &machine.NICs[n]
			if nic.PF != "" || !wanted.Network.Spans {
				continue
			}
			link, err := p.chooseLink(p.Lab.Here.NIC(wanted.Network), func(a *attachment) bool { return !a.port.infiniBand })
			if err != nil {
				return err
			} else if link.InfiniBand {
				return problem.Input(machine.Name+" is on virtio, which cannot reach InfiniBand through "+link.Name, "give the network `device: vf`")
			}
			if err := link.checkVLAN(nic.VLAN, "use VFs"); err != nil {
				return err
			}
			nic.Uplink, nic.Bridged = link.Name, link.Kind == "bridge"
			p.needLink(link, nic.MTU)
		}
	}
	return nil
}

// linkNeed is an interface that must be up, with at least that MTU.
type linkNeed struct {
	*attachment
	mtu int
}

func (p *planner) needLink(link *attachment, mtu int) {
	if known := p.links[link.Name]; known != nil {
		known.mtu, known.named = max(known.mtu, mtu), known.named || link.named
	} else {
		p.links[link.Name] = &linkNeed{link, mtu}
	}
}

// target is by PCI address where there is one, which a rename does not change.
func (a *attachment) target() string {
	if a.isPF() {
		return a.Function
	}
	return a.Name
}

func (p *planner) planLink(link *linkNeed) error {
	target := link.target()
	p.Shared = append(p.Shared, journal.Key{Kind: steps.KindLink, Target: target}, journal.Key{Kind: steps.KindMTU, Target: target})
	if !link.Up {
		p.add(nil, steps.LinkUp(target, link.Name))
	}
	if link.mtu <= link.MTU {
		return nil
	}
	if link.isPF() {
		if err := guard.ManagementPath(p.Host, link.port.Device); err != nil {
			return err
		}
	}
	if use := guard.Use(link.Interface); link.ManagementPath != "" {
		return problem.New(fmt.Sprintf("the lab needs a larger MTU on %s, and %s", link.Name, use), "raise it yourself, or lower `mtu:`")
	} else if use != "" && !link.named {
		return problem.New(fmt.Sprintf("the lab needs a larger MTU on %s, which the host uses: %s", link.Name, use),
			"name it with `pf:`, or a host's `interface:`, to allow that; or name another")
	}
	p.add(nil, steps.MTU(target, link.Name, link.MTU, link.mtu))
	return nil
}
