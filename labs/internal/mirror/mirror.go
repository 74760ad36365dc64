// Package mirror gives a guest the part of its host's PCIe tree that leads to its
// devices, so that any two of them are as far apart as they really are.
package mirror

import (
	"cmp"
	"fmt"
	"slices"

	"hydra/internal/base/problem"
	"hydra/topology"
	"hydra/vm"
)

const (
	// firstBus leaves the numbers below it to the guest's own ports.
	firstBus, lastBus = 0x40, 0xff
	// mostBridges is how many fit on the guest's root bus beside its own devices.
	mostBridges = 20
)

// Device is something that a guest is given.
type Device struct {
	// Device is where it is on the host: itself or, for a VF, its PF.
	*topology.Device
	// Functions are what is passed through, as step targets.
	Functions []string
	// BARs are those of all the functions.
	BARs []topology.BAR
}

// Guest is the mirrored tree.
type Guest struct {
	Bridges []vm.HostBridge
	// Merged says that the host bridges of each node had to become one.
	Merged bool
	// Addresses has each GPU's address in the guest, by that on the host.
	Addresses map[string]string
	// HostNodes has, for each of the guest's NUMA nodes, the host's.
	HostNodes []int
	// Topology has the devices at the addresses that the guest will give them,
	// with the host's links. Its Nodes are left to the caller.
	Topology *topology.Host
}

// branch is a host bridge or a switch with what is below it, or a device.
type branch struct {
	host   *topology.Device
	device *Device
	below  []*branch
}

func (b *branch) through(upstream *topology.Device) *branch {
	at := slices.IndexFunc(b.below, func(child *branch) bool { return child.device == nil && child.host == upstream })
	if at < 0 {
		at, b.below = len(b.below), append(b.below, &branch{host: upstream})
	}
	return b.below[at]
}

type builder struct {
	Guest
	cliques map[*topology.Device]*int
	// bus is the last number that was given out.
	bus int
}

// Of mirrors the devices, in the order of their addresses on the host.
func Of(cpu topology.CPU, devices []Device, withCliques bool) (*Guest, error) {
	devices = slices.SortedStableFunc(slices.Values(devices), func(a, b Device) int { return cmp.Compare(a.Address, b.Address) })
	b := &builder{Guest: Guest{Topology: &topology.Host{CPU: cpu}, Addresses: map[string]string{}}, bus: firstBus - 1}
	if withCliques {
		b.cliques = cliques(devices)
	}
	for _, device := range devices {
		if device.NUMANode != nil {
			b.HostNodes = append(b.HostNodes, *device.NUMANode)
		}
	}
	slices.Sort(b.HostNodes)
	b.HostNodes = slices.Compact(b.HostNodes)
	bridges := hostBridges(devices, sameHostBridge)
	if len(bridges) > mostBridges {
		// NCCL tells no two host bridges of one node apart.
		bridges, b.Merged = hostBridges(devices, sameNode), true
	}
	for _, bridge := range bridges {
		b.addBridge(bridge)
	}
	if b.bus > lastBus || len(bridges) > mostBridges || slices.ContainsFunc(bridges, overfull) {
		return nil, problem.New("its devices and their switches need more PCI buses or slots than a guest has", "give it fewer NICs or GPUs")
	}
	return &b.Guest, nil
}

func overfull(b *branch) bool { return len(b.below) > 32 || slices.ContainsFunc(b.below, overfull) }

func sameNode(a, b *topology.Device) bool {
	return *cmp.Or(a.NUMANode, new(-1)) == *cmp.Or(b.NUMANode, new(-1))
}

func sameHostBridge(a, b *topology.Device) bool {
	return topology.PathBetween(a, b).Distance() <= topology.PHB.Distance()
}

func hostBridges(devices []Device, together func(a, b *topology.Device) bool) (bridges []*branch) {
	for i, device := range devices {
		at := slices.IndexFunc(bridges, func(bridge *branch) bool { return together(bridge.host, device.Device) })
		if at < 0 {
			at, bridges = len(bridges), append(bridges, &branch{host: device.Device})
		}
		above := bridges[at]
		for _, upstream := range device.Switches() {
			above = above.through(upstream)
		}
		above.below = append(above.below, &branch{host: device.Device, device: &devices[i]})
	}
	return bridges
}

func (b *builder) addBridge(bridge *branch) {
	b.bus++
	mirrored := vm.HostBridge{Bus: b.bus}
	if node := bridge.host.NUMANode; node != nil {
		mirrored.Node = new(slices.Index(b.HostNodes, *node))
	}
	root := topology.Device{RootComplex: fmt.Sprintf("0000:%02x", b.bus), NUMANode: mirrored.Node}
	mirrored.Ports = b.addPorts(bridge, root)
	b.Bridges = append(b.Bridges, mirrored)
}

// addPorts numbers buses depth first, as SeaBIOS and OVMF do. Place has the root
// complex, the node and the parent of the new ports.
func (b *builder) addPorts(above *branch, place topology.Device) (ports []vm.Port) {
	portBus := b.bus
	for slot, child := range above.below {
		port := b.add(topology.Device{Kind: topology.KindBridge}, portBus, slot, place)
		if child.host.Parent != nil {
			port.MaxLink = child.host.Parent.MaxLink
		}
		b.bus++
		below := place
		below.Parent = port
		added := b.add(*child.host, b.bus, 0, below)
		if child.host.Kind == topology.KindGPU {
			b.Addresses[child.host.Address] = added.Address
		}
		if child.device != nil {
			ports = append(ports, vm.Port{Functions: child.device.Functions, Clique: b.cliques[child.host]})
			continue
		}
		b.bus++
		below.Parent = added
		ports = append(ports, vm.Port{Switch: b.addPorts(child, below)})
	}
	return ports
}

// add leaves out the IDs, by which NCCL would merge switches that are emulated here.
func (b *builder) add(like topology.Device, bus, slot int, place topology.Device) *topology.Device {
	place.Address = fmt.Sprintf("0000:%02x:%02x.0", bus, slot)
	place.Kind, place.Class, place.Link, place.MaxLink = like.Kind, like.Class, like.Link, like.MaxLink
	b.Topology.Devices = append(b.Topology.Devices, &place)
	return &place
}
