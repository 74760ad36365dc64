package vm

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

func ownNetwork(name string) libvirt.Network {
	return libvirt.Network{Name: name, UUID: libvirt.UUID(ownUUID("network", name))}
}

// NetworkState returns the state of a network that StartNetwork made.
func (c *Conn) NetworkState(ctx context.Context, name string) (State, error) {
	return stateOf(ctx, c, func() (int32, error) { return c.rpc.NetworkIsActive(ownNetwork(name)) })
}

// Bridge describes a libvirt network. The zero value is an isolated bridge on
// which the host has no address, so the guests' subnet cannot shadow a route.
type Bridge struct {
	MTU int // 0 for libvirt's default
	// Gateway, if set, is the host's address, where guests get NAT and DNS.
	Gateway netip.Prefix
	// Uplink, if set, is a host interface whose network the guests join instead. They do so through macvtap
	// or, if UplinkIsBridge, as ports of that bridge.
	Uplink         string
	UplinkIsBridge bool
}

// StartNetwork defines and starts a network.
func (c *Conn) StartNetwork(ctx context.Context, name string, bridge Bridge) error {
	network := libvirtxml.Network{
		Name:   name,
		UUID:   ownUUID("network", name).String(),
		Bridge: &libvirtxml.NetworkBridge{STP: "off"},
	}
	switch {
	case bridge.UplinkIsBridge:
		network.Forward = &libvirtxml.NetworkForward{Mode: "bridge"}
		network.Bridge = &libvirtxml.NetworkBridge{Name: bridge.Uplink}
	case bridge.Uplink != "":
		network.Forward = &libvirtxml.NetworkForward{Mode: "bridge", Interfaces: []libvirtxml.NetworkForwardInterface{{Dev: bridge.Uplink}}}
		network.Bridge = nil
	case bridge.MTU != 0:
		network.MTU = &libvirtxml.NetworkMTU{Size: uint(bridge.MTU)}
	}
	if bridge.Gateway.IsValid() {
		network.Forward = &libvirtxml.NetworkForward{Mode: "nat"}
		network.IPs = []libvirtxml.NetworkIP{{Address: bridge.Gateway.Addr().String(), Prefix: uint(bridge.Gateway.Bits())}}
	}
	definition, err := network.Marshal()
	if err != nil {
		return err
	}
	return c.call(ctx, callLimit, func() error {
		defined, err := c.rpc.NetworkDefineXML(definition)
		if err != nil {
			return err
		}
		return c.rpc.NetworkCreate(defined)
	})
}

// StopNetwork removes a network's bridge.
func (c *Conn) StopNetwork(ctx context.Context, name string) error {
	return c.call(ctx, callLimit, func() error { return c.rpc.NetworkDestroy(ownNetwork(name)) })
}

// UndefineNetwork removes a stopped network.
func (c *Conn) UndefineNetwork(ctx context.Context, name string) error {
	return c.call(ctx, callLimit, func() error { return c.rpc.NetworkUndefine(ownNetwork(name)) })
}

func (c *Conn) addNetworks(inventory *Inventory) error {
	handles, _, err := c.rpc.ConnectListAllNetworks(1, 0)
	if err != nil {
		return fmt.Errorf("list networks (a modular libvirt needs virtnetworkd.socket): %w", err)
	}
	for _, handle := range handles {
		active, err := c.rpc.NetworkIsActive(handle)
		if err != nil {
			return err
		}
		text, err := c.rpc.NetworkGetXMLDesc(handle, 0)
		if err != nil {
			return err
		}
		var definition libvirtxml.Network
		if err := definition.Unmarshal(text); err != nil {
			return err
		}
		inventory.Networks = append(inventory.Networks, Network{
			Name: handle.Name, Own: handle.UUID == ownNetwork(handle.Name).UUID, Active: active == 1,
			Reserves: reservedBy(definition.Forward), Subnets: subnetsOf(definition.IPs),
		})
	}
	slices.SortFunc(inventory.Networks, func(a, b Network) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

// reservedBy lists the PF interfaces and VF addresses that a network hands to guests.
func reservedBy(forward *libvirtxml.NetworkForward) []string {
	if forward == nil {
		return nil
	}
	var reserves []string
	for _, pf := range forward.PFs {
		reserves = append(reserves, pf.Dev)
	}
	for _, address := range forward.Addresses {
		if pci := address.PCI; pci != nil {
			function := libvirtxml.DomainAddressPCI{Domain: pci.Domain, Bus: pci.Bus, Slot: pci.Slot, Function: pci.Function}
			reserves = append(reserves, formatAddress(&function))
		}
	}
	return reserves
}

func subnetsOf(addresses []libvirtxml.NetworkIP) []netip.Prefix {
	var subnets []netip.Prefix
	for _, ip := range addresses {
		address, err := netip.ParseAddr(ip.Address)
		if err != nil || !address.Is4() {
			continue
		}
		masked, _ := net.IPMask(net.ParseIP(ip.Netmask).To4()).Size()
		byClass, _ := net.IP(address.AsSlice()).DefaultMask().Size()
		subnets = append(subnets, netip.PrefixFrom(address, cmp.Or(int(ip.Prefix), masked, byClass)).Masked())
	}
	return subnets
}
