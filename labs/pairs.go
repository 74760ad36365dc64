package labs

import (
	"fmt"
	"slices"

	"hydra/gpudirect"
	"hydra/labs/internal/record"
)

const repairFix = "see `hydra status`, and run `hydra up` to repair the lab"

func (t *terminal) hasGPU() bool { return t.NIC.GPU != "" && t.NIC.Transport == record.Hardware }

func (t *terminal) reaches(other *terminal) bool {
	return t.Endpoint.Name != other.Endpoint.Name && t.NIC.Network == other.NIC.Network && t.NIC.VLAN == other.NIC.VLAN
}

// pairUp tests every NIC without testing every pair: each writes to the next VM's
// NIC on its network and VLAN, of the same rail if there is one. A GPU's NIC takes
// a peer with a GPU, if need be itself. A NIC with no peer is paired with nil.
func pairUp(terminals []*terminal) (pairs [][2]*terminal) {
	tested := map[*terminal]bool{}
	for i, from := range terminals {
		suits := func(to *terminal) bool { return from.reaches(to) && (to.hasGPU() || !from.hasGPU()) }
		var to *terminal
		if at := slices.IndexFunc(terminals[i:], func(to *terminal) bool { return suits(to) && to.NIC.Rail == from.NIC.Rail }); at >= 0 {
			to = terminals[i+at]
		} else if tested[from] {
			continue
		} else if at := slices.IndexFunc(terminals, suits); at >= 0 {
			to = terminals[at]
		} else if from.hasGPU() {
			to = from
		}
		tested[to] = tested[to] || to == nil || to.hasGPU() == from.hasGPU()
		pairs = append(pairs, [2]*terminal{from, to})
	}
	return pairs
}

// everyPair joins like rails. Where one machine has fewer, its first stands in.
// A GPU's NIC that has no peer with a GPU is paired with itself too, and an end with no peer at all with nil.
func everyPair(terminals []*terminal) (pairs [][2]*terminal) {
	lacksRail := func(t, other *terminal) bool {
		return t.NIC.Rail == 0 && !slices.ContainsFunc(terminals, func(own *terminal) bool {
			return own.Endpoint.Name == t.Endpoint.Name && own.NIC.Network == t.NIC.Network && own.NIC.Rail == other.NIC.Rail
		})
	}
	paired, pairedWithGPU := map[*terminal]bool{}, map[*terminal]bool{}
	for i, from := range terminals {
		for _, to := range terminals[i+1:] {
			if from.reaches(to) && (from.NIC.Rail == to.NIC.Rail || lacksRail(from, to) || lacksRail(to, from)) {
				pairs, paired[from], paired[to] = append(pairs, [2]*terminal{from, to}), true, true
				pairedWithGPU[from], pairedWithGPU[to] = pairedWithGPU[from] || to.hasGPU(), pairedWithGPU[to] || from.hasGPU()
			}
		}
		if from.hasGPU() && !pairedWithGPU[from] {
			pairs = append(pairs, [2]*terminal{from, from})
		} else if !paired[from] {
			pairs = append(pairs, [2]*terminal{from, nil})
		}
	}
	return pairs
}

// isBehindMacvtap says that a guest's frames go to the wire, past this host.
func (t *terminal) isBehindMacvtap(host *terminal) bool {
	return host.Domain == "" && t.host == host.host && t.NIC.Uplink != "" && !t.NIC.Bridged && host.NIC.Interface == t.NIC.Uplink
}

func linkBetween(from, to *terminal) gpudirect.Link {
	link := gpudirect.Link{Label: gpudirect.Label{From: from.Endpoint.Name, Network: from.NIC.Network, Rail: from.NIC.Rail, Transport: from.NIC.Transport}}
	if to == nil {
		to, link.Settled = from, gpudirect.Unmeasured(gpudirect.NotMeasured, "nothing else is on this network and VLAN", "add a VM or a host to measure against")
	} else {
		link.To = to.Endpoint.Name
	}
	if from.NIC.Transport != to.NIC.Transport {
		link.Transport = record.SoftRoCE
	}
	if from.isBehindMacvtap(to) || to.isBehindMacvtap(from) {
		link.Settled = gpudirect.Unmeasured(gpudirect.NotMeasured, fmt.Sprintf("a guest on macvtap cannot reach its own host, %s", from.host), "name a bridge as that host's `interface:`")
	}
	for n, side := range []*terminal{from, to} {
		if link.Ends[n] = side.Endpoint; side.Trouble != "" {
			link.Settled = gpudirect.Unmeasured(gpudirect.Failed, side.Endpoint.Name+": "+side.Trouble, repairFix)
		}
	}
	return link
}
