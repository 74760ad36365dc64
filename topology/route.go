package topology

import "slices"

// Route is the way that peer-to-peer traffic takes between two functions.
type Route struct {
	Path Path
	// Bridges holds the bridges crossed, in order from the first device.
	Bridges []*Device
	// Narrowest is the slowest link as the links are now, and NarrowestMax the
	// slowest if each ran at the most that both its ends can do; an idle GPU
	// slows its link. Each is nil unless every link of the route is known.
	Narrowest    *Hop
	NarrowestMax *Hop
	// NCCLPath is the class that NCCL gives the pair. It is never NODE, and may
	// be PIX where Path is PXB.
	NCCLPath Path
	// NCCLNearEnough says whether NCCL's default distance limit lets the pair
	// use GPUDirect RDMA. It says nothing of the devices or their drivers.
	NCCLNearEnough *bool
}

// Hop is one link of a route.
type Hop struct {
	// Device is the link's lower end: an endpoint or a switch.
	Device *Device
	Link   Link
}

// RouteBetween describes the route from a to b. A VF counts as its PF.
func RouteBetween(a, b *Device) Route {
	a, b = a.physical(), b.physical()
	route := Route{Path: PathBetween(a, b), NCCLPath: ncclPath(a, b)}
	aboveA, aboveB, shared := commonBridge(a, b)
	slices.Reverse(aboveB)
	crossed := slices.Concat(aboveA, []*Device{shared}, aboveB)
	route.Bridges = slices.DeleteFunc(crossed, func(d *Device) bool { return d == nil || d.Address == "" })
	if !a.hasKnownPosition() || !b.hasKnownPosition() {
		return route
	}
	lowerEnds := slices.DeleteFunc(slices.Concat(aboveA, aboveB), func(d *Device) bool { return !d.IsSwitch() })
	lowerEnds = append([]*Device{a, b}, lowerEnds...)
	route.Narrowest = narrowest(lowerEnds, linkNow)
	route.NarrowestMax = narrowest(lowerEnds, linkAtMost)
	route.NCCLNearEnough = new(route.NCCLPath.Distance() <= PXB.Distance() ||
		route.NCCLPath == PHB && (isGraceGPU(a) || isGraceGPU(b)))
	return route
}

func narrowest(lowerEnds []*Device, linkAbove func(*Device) *Link) *Hop {
	var slowest *Hop
	for _, d := range lowerEnds {
		link := linkAbove(d)
		if link == nil {
			return nil
		}
		if slowest == nil || link.Gbps < slowest.Link.Gbps {
			slowest = &Hop{d, *link}
		}
	}
	return slowest
}

func linkNow(d *Device) *Link {
	if d.Link == nil && d.Parent != nil && !d.Parent.IsSwitch() {
		return d.Parent.Link
	}
	return d.Link
}

// linkAtMost returns the fastest link that d and the port above it can both do. It takes the lower speed
// and the lower width separately, as link training does.
func linkAtMost(d *Device) *Link {
	own := d.MaxLink
	if own == nil || own.Speed == nil || own.Width == nil || d.Parent == nil {
		return own
	}
	port := d.Parent.MaxLink
	if port == nil || port.Speed == nil || port.Width == nil {
		return own
	}
	return newLink(min(*own.Speed, *port.Speed), min(*own.Width, *port.Width))
}

// isGraceGPU says whether d is a GH200, GB200 or GB300, whose memory a NIC reaches through the CPU. NCCL
// allows that by default from 2.27.
func isGraceGPU(d *Device) bool {
	return d.VendorID == VendorNVIDIA && slices.Contains([]uint16{0x2342, 0x2348, 0x2941, 0x31c2}, d.DeviceID)
}

// ncclPath classifies a path as NCCL does (src/graph/paths.cc), which sees only switches and NUMA nodes.
func ncclPath(a, b *Device) Path {
	switchesA, switchesB := ncclSwitches(a), ncclSwitches(b)
	switch {
	case len(switchesA) > 0 && slices.Equal(switchesA, switchesB):
		return PIX
	case len(switchesA) > 0 && len(switchesB) > 0 && switchesA[0] == switchesB[0]:
		return PXB
	case a.NUMANode != nil && b.NUMANode != nil && *a.NUMANode != *b.NUMANode:
		return SYS
	case !a.hasKnownPosition() || !b.hasKnownPosition():
		return ""
	}
	// Devices without a NUMA node share one of their own.
	if (a.NUMANode == nil) != (b.NUMANode == nil) {
		return SYS
	}
	return PHB
}

// ncclSwitches returns the switches above d from the top down, without those
// that NCCL merges into the one above.
func ncclSwitches(d *Device) []*Device {
	// NCCL climbs two bridges at a time, a downstream and an upstream port.
	var switches []*Device
	for below := d; below.Parent != nil && below.Parent.Parent != nil; below = below.Parent.Parent {
		switches = append(switches, below.Parent.Parent)
	}
	slices.Reverse(switches)
	for i := 0; i+1 < len(switches); i++ {
		if isBroadcomPartition(switches[i], switches[i+1]) {
			switches = slices.Delete(switches, i+1, i+2)
		}
	}
	return switches
}

// isBroadcomPartition says whether two nested switches are one Broadcom chip that presents itself as two
// levels. NCCL merges them in ncclTopoFlattenBcmSwitches (src/graph/topo.cc).
func isBroadcomPartition(upper, lower *Device) bool {
	const gen4, gen5 = 0xc010, 0xc030
	is := func(d *Device, chip, level uint16) bool {
		return d.VendorID == vendorBroadcom && d.SubsystemVendorID == vendorBroadcom &&
			d.DeviceID == chip && d.SubsystemDeviceID&0xf000 == level
	}
	return is(upper, gen4, 0xa000) && is(lower, gen4, 0xa000) || is(upper, gen5, 0) && is(lower, gen5, 0x1000)
}
