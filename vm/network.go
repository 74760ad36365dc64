package vm

import (
	"context"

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

// StartNetwork defines and starts an isolated bridge. The host gets no address
// on it, so the guests' subnet cannot shadow a route of the host's. An MTU of 0
// is libvirt's default.
func (c *Conn) StartNetwork(ctx context.Context, name string, mtu int) error {
	network := libvirtxml.Network{
		Name:   name,
		UUID:   ownUUID("network", name).String(),
		Bridge: &libvirtxml.NetworkBridge{STP: "off"},
	}
	if mtu != 0 {
		network.MTU = &libvirtxml.NetworkMTU{Size: uint(mtu)}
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
