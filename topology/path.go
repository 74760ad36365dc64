package topology

import "slices"

// Path is how far apart two devices are, as nvidia-smi topo -m means it.
type Path string

// The path classes, nearest first.
const (
	PIX  Path = "PIX"  // at most one PCIe switch
	PXB  Path = "PXB"  // several switches, no host bridge
	PHB  Path = "PHB"  // one host bridge
	NODE Path = "NODE" // several host bridges of one NUMA node
	SYS  Path = "SYS"  // across NUMA nodes
)

// Distance orders paths: smaller is nearer, and an unknown path is farthest.
func (p Path) Distance() int {
	nearestFirst := []Path{PIX, PXB, PHB, NODE, SYS}
	for distance, class := range nearestFirst {
		if p == class {
			return distance
		}
	}
	return len(nearestFirst)
}

// PathBetween classifies the path between two functions, or returns "" when
// the source does not show it. A VF counts as its PF. It reads only the
// devices' Address, PF, Parent, RootComplex and NUMANode.
//
// Two devices of one NUMA node whose root ports have no known root complex are
// NODE, the farther of the two classes that they can be.
func PathBetween(a, b *Device) Path {
	a, b = a.physical(), b.physical()
	if a == b || sameSlot(a.Address, b.Address) {
		return PIX
	}
	if aboveA, aboveB, shared := commonBridge(a, b); shared != nil {
		// Crossing one switch takes two of its ports.
		if len(aboveA)+len(aboveB) <= 2 {
			return PIX
		}
		return PXB
	}
	switch {
	case a.RootComplex != "" && a.RootComplex == b.RootComplex:
		return PHB
	case a.NUMANode == nil || b.NUMANode == nil:
		return ""
	case *a.NUMANode != *b.NUMANode:
		return SYS
	case a.hasKnownPosition() && b.hasKnownPosition():
		return NODE
	}
	return ""
}

// commonBridge returns the bridges above each device, nearest first, up to the lowest bridge that is above
// both. It returns that bridge as shared, or nil if there is none.
func commonBridge(a, b *Device) (aboveA, aboveB []*Device, shared *Device) {
	aboveA, aboveB = a.ancestors(), b.ancestors()
	for i, bridge := range aboveA {
		if j := slices.Index(aboveB, bridge); j >= 0 {
			return aboveA[:i], aboveB[:j], bridge
		}
	}
	return aboveA, aboveB, nil
}

func (d *Device) ancestors() []*Device {
	var bridges []*Device
	for bridge := d.Parent; bridge != nil; bridge = bridge.Parent {
		bridges = append(bridges, bridge)
	}
	return bridges
}

func (d *Device) physical() *Device {
	if d.PF != nil {
		return d.PF
	}
	return d
}

// hasKnownPosition says whether the source shows where in the PCIe tree d is.
func (d *Device) hasKnownPosition() bool { return d.Parent != nil || d.RootComplex != "" }

// IsSwitch says whether d is the upstream port of a PCIe switch, which stands
// for the whole switch. The role comes from the place in the tree, since
// emulated ports often misstate theirs: below a root port, upstream and
// downstream ports alternate.
func (d *Device) IsSwitch() bool {
	return d.Kind == KindBridge && d.Parent != nil && !d.Parent.IsSwitch()
}

// Switches returns the switches above d, from the top down. A VF counts as its PF.
func (d *Device) Switches() []*Device {
	switches := slices.DeleteFunc(d.physical().ancestors(), func(bridge *Device) bool { return !bridge.IsSwitch() })
	slices.Reverse(switches)
	return switches
}
