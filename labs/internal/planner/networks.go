package planner

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/identity"
	"hydra/internal/change/steps"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
	"hydra/vm"
	"hydra/vm/guest"
)

// networkName is the bridge of a virtio NIC. Each VLAN has its own, which keeps
// VLANs apart as a switch would. A name holds all that defines its network, so an
// edit makes a new one. Names cannot hold dots, so these are unique.
func networkName(lab string, nic record.NIC) string {
	name := "hydra-" + lab + "." + nic.Network
	if nic.VLAN != 0 {
		name += "." + strconv.Itoa(nic.VLAN)
	}
	if nic.MTU != 0 {
		name += ".mtu" + strconv.Itoa(nic.MTU)
	}
	if nic.Uplink != "" {
		name += ".on-" + nic.Uplink
	}
	return name
}

func managementName(lab string, address netip.Prefix) string {
	return "hydra-" + lab + ".management-" + strings.Replace(address.Masked().String(), "/", "-", 1)
}

func (p *planner) planNetworks(inventory *vm.Inventory) error {
	for _, machine := range p.Machines {
		if m := machine.Management; m != nil {
			bridge := vm.Bridge{Gateway: netip.PrefixFrom(m.Gateway(), m.Address.Bits())}
			if err := p.planNetwork(inventory, managementName(p.Lab.Name, m.Address), bridge); err != nil {
				return err
			}
		}
		for _, nic := range machine.NICs {
			if nic.PF != "" {
				continue
			}
			if err := p.planNetwork(inventory, networkName(p.Lab.Name, nic), vm.Bridge{MTU: nic.MTU, Uplink: nic.Uplink, UplinkIsBridge: nic.Bridged}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) planNetwork(inventory *vm.Inventory, name string, bridge vm.Bridge) error {
	if !p.want(steps.KindNetwork, name) {
		return nil
	}
	at := slices.IndexFunc(inventory.Networks, func(other vm.Network) bool { return other.Name == name })
	if at >= 0 && !inventory.Networks[at].Own {
		return nameTaken("network", name)
	}
	if at < 0 || !inventory.Networks[at].Active {
		p.add(nil, steps.Network(name, bridge, vm.State{Defined: at >= 0}))
	}
	return nil
}

func (p *planner) placeManagement() error {
	if p.Lab.Management.Off || len(p.Machines) == 0 {
		return nil
	}
	subnet, err := p.managementSubnet()
	if err != nil {
		return err
	}
	if p.Host.Network != nil && !p.Host.Network.Forwards {
		p.note("libvirt will turn on IPv4 forwarding for the guests' NAT, and leave it on; `management: off` avoids that")
	}
	gateway, last := (&labfile.Network{Subnet: subnet}).Hosts()
	used := map[netip.Prefix]bool{}
	for _, machine := range p.Machines {
		if old := p.existing[machine.Name]; old != nil && old.Management != nil && old.Management.Address.Masked() == subnet {
			machine.Management, used[old.Management.Address] = old.Management, true
		}
	}
	next := gateway
	for _, machine := range p.Machines {
		for machine.Management == nil {
			if next = next.Next(); last.Less(next) {
				return problem.Input(fmt.Sprintf("the management network %s has no address left for %s", subnet, machine.Name), "give a larger subnet as `management:`")
			}
			if address := netip.PrefixFrom(next, subnet.Bits()); !used[address] {
				machine.Management = &guest.Management{MAC: *identity.For(false, p.Host.ID, p.Lab.Name, machine.Name, "mgmt0").MAC, Address: address}
			}
		}
	}
	return nil
}

// managementSubnet chooses within 198.19.0.0/16, which is reserved for testing
// networks and so is not a site's own.
func (p *planner) managementSubnet() (netip.Prefix, error) {
	if pinned := p.Lab.Management.Subnet; pinned.IsValid() {
		if rival := p.rivalOf(pinned); rival != "" {
			return pinned, problem.New(fmt.Sprintf("the management network %s overlaps %s", pinned, rival), "give another subnet as `management:`, or `auto`")
		}
		return pinned, nil
	}
	var choices []netip.Prefix
	for _, machine := range p.Machines {
		if old := p.existing[machine.Name]; old != nil && old.Management != nil {
			choices = append(choices, old.Management.Address.Masked())
		}
	}
	first := sha256.Sum256([]byte(p.Lab.Name))[0]
	for n := range 256 {
		choices = append(choices, netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 19, first + byte(n), 0}), 24))
	}
	if at := slices.IndexFunc(choices, func(subnet netip.Prefix) bool { return p.rivalOf(subnet) == "" }); at >= 0 {
		return choices[at], nil
	}
	return netip.Prefix{}, problem.New("the management network has no free subnet in 198.19.0.0/16, which overlaps "+p.rivalOf(choices[len(choices)-1]),
		"give a free one as `management:`, or `off`")
}

// rivalOf names what a new bridge with that subnet would take traffic from, or "".
func (p *planner) rivalOf(subnet netip.Prefix) string {
	for _, network := range p.Lab.Networks {
		if network.Subnet.Overlaps(subnet) {
			return "the lab's network " + network.Name
		}
	}
	if p.Host.Libvirt != nil {
		for _, network := range p.Host.Libvirt.Networks {
			own := network.Name == managementName(p.Lab.Name, subnet)
			if own && network.Active {
				return ""
			} else if !own && slices.ContainsFunc(network.Subnets, subnet.Overlaps) {
				return "the libvirt network " + network.Name
			}
		}
	}
	if p.Host.Network != nil {
		if at := slices.IndexFunc(p.Host.Network.Routes, subnet.Overlaps); at >= 0 {
			return "this host's route to " + p.Host.Network.Routes[at].String()
		}
	}
	return ""
}
