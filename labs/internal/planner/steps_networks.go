package planner

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// networkName returns the name of a virtio NIC's libvirt network. Each VLAN has its own, which keeps
// VLANs apart as a switch would. The name holds all that defines the network, so an edit makes a
// new one. Names in a lab file cannot hold dots, so these are unique.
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

// managementName returns the name of the libvirt network that a management address is on.
func managementName(lab string, address netip.Prefix) string {
	return "hydra-" + lab + ".management-" + strings.Replace(address.Masked().String(), "/", "-", 1)
}

// addNetworks creates and starts the libvirt networks of the management interfaces and the virtio NICs.
func (a *actions) addNetworks(inventory *vm.Inventory, vms []*shapedVM) error {
	for _, v := range vms {
		if m := v.machine.Management; m != nil {
			bridge := vm.Bridge{Gateway: netip.PrefixFrom(m.Gateway(), m.Address.Bits())}
			if err := a.addNetwork(inventory, managementName(v.machine.Lab, m.Address), bridge); err != nil {
				return err
			}
		}
		for _, nic := range v.machine.NICs {
			if nic.PF != "" {
				continue
			}
			bridge := vm.Bridge{MTU: nic.MTU, Uplink: nic.Uplink, UplinkIsBridge: nic.Bridged}
			if err := a.addNetwork(inventory, networkName(v.machine.Lab, nic), bridge); err != nil {
				return err
			}
		}
	}
	return nil
}

// addNetwork adds one network, unless an earlier NIC has added it.
func (a *actions) addNetwork(inventory *vm.Inventory, name string, bridge vm.Bridge) error {
	if slices.Contains(a.wanted, journal.Key{Kind: steps.KindNetwork, Target: name}) {
		return nil
	}
	a.want(steps.KindNetwork, name)
	at := slices.IndexFunc(inventory.Networks, func(other vm.Network) bool { return other.Name == name })
	if at >= 0 && !inventory.Networks[at].Own {
		return nameTaken("network", name)
	}
	if at < 0 || !inventory.Networks[at].Active {
		a.add(steps.Network(name, bridge, vm.State{Defined: at >= 0}))
	}
	return nil
}
