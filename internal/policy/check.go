package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hydra/internal/host"
	"hydra/internal/identity"
	"hydra/internal/journal"
	"hydra/internal/problem"
	"hydra/topology"
	"hydra/vf"
)

// Names lists the settings that have a value, as a lab file's keys.
func Names(settings vf.Settings) []string {
	names := slices.Sorted(maps.Keys(journal.ValueOf(settings)))
	for i, name := range names {
		if strings.HasSuffix(name, "_guid") {
			names[i] = "guid"
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func positive(number *int) bool { return number != nil && *number > 0 }

func isQinQ(s vf.Settings) bool { return s.VLANProtocol != nil && *s.VLANProtocol == "802.1ad" }

// Consistent refuses settings that contradict each other.
func Consistent(s vf.Settings) error {
	switch {
	case positive(s.QoS) && !positive(s.VLAN):
		return errors.New("a QoS priority travels in the VLAN tag; set a VLAN too")
	case isQinQ(s) && !positive(s.VLAN):
		return errors.New("802.1ad is a kind of VLAN tag; set a VLAN too")
	case positive(s.MinRate) && positive(s.MaxRate) && *s.MinRate > *s.MaxRate:
		return fmt.Errorf("the minimum rate, %d Mbit/s, is above the maximum, %d; swap them", *s.MinRate, *s.MaxRate)
	}
	return nil
}

// IsInfiniBand says whether a PF's link layer is InfiniBand.
func IsInfiniBand(state *host.State, pf *topology.Device) bool {
	if _, link := state.Network.Port(pf.Address); link != nil {
		return link.InfiniBand
	}
	for _, device := range pf.RDMA {
		for _, port := range device.Ports {
			if port.LinkLayer == "InfiniBand" {
				return true
			}
		}
	}
	return pf.Class>>8 == classInfiniBand
}

const classInfiniBand = 0x0207

// Supported explains a setting that a PF is known to lack. What only the driver
// knows is found when it is applied.
func Supported(state *host.State, pf *topology.Device, name string, s vf.Settings) error {
	refuse := func(cause, fix string) error { return problem.Input(name+" "+cause, fix) }
	if IsInfiniBand(state, pf) {
		rest := s
		rest.NodeGUID, rest.PortGUID, rest.LinkState = nil, nil, nil
		if names := Names(rest); len(names) > 0 {
			return refuse("is InfiniBand, whose VFs have no "+strings.Join(names, " or "),
				"leave that out; InfiniBand VFs are told apart by GUID, and separated by the subnet manager's partitions")
		}
		return nil
	}
	switch {
	case s.NodeGUID != nil || s.PortGUID != nil:
		return refuse("is Ethernet, where a VF's GUID follows from its MAC", "set the MAC instead")
	case pf.Driver == "igb" && s.LinkState != nil && *s.LinkState != "auto":
		return refuse("uses igb, whose VFs always follow the PF's link", "leave the link state out")
	case pf.Driver == "igb" && isQinQ(s):
		return refuse("uses igb, which has no 802.1ad VLANs for VFs", "use 802.1q")
	case pf.Driver == "igb" && positive(s.MinRate):
		return refuse("uses igb, which has no minimum rate", "set only a maximum rate")
	}
	return nil
}

// Taken returns who on this host has a MAC or GUID already, or "". The function
// that is about to get it, and that function's domain, do not count.
func Taken(state *host.State, address, function, domain string) string {
	if state.Libvirt != nil {
		for _, other := range state.Libvirt.Domains {
			if other.Name != domain && slices.Contains(other.MACs, address) {
				return "the VM " + other.Name
			}
		}
	}
	for _, device := range state.Topology.Devices {
		for _, rdma := range device.RDMA {
			if device.Address != function && strings.ReplaceAll(rdma.NodeGUID, ":", "") == strings.ReplaceAll(address, ":", "") {
				return "the RDMA device " + rdma.Name
			}
		}
	}
	if state.Network == nil {
		return ""
	}
	for _, link := range state.Network.Interfaces {
		if link.MAC == address && (function == "" || link.Function != function) {
			return "the interface " + link.Name
		}
	}
	for _, pf := range slices.Sorted(maps.Keys(state.Network.Ports)) {
		port := state.Network.Ports[pf]
		for _, index := range slices.Sorted(maps.Keys(port.VFs)) {
			if slices.Contains(Identities(port.VFs[index]), address) && (function == "" || port.VFAddress(pf, index) != function) {
				return fmt.Sprintf("VF %d of %s", index, port.Interface)
			}
		}
	}
	return ""
}

// Identities lists the MAC and GUIDs that settings hold, without zero ones.
func Identities(s vf.Settings) []string {
	var found []string
	for _, address := range []*string{s.MAC, s.NodeGUID, s.PortGUID} {
		if !identity.IsZero(address) && !slices.Contains(found, *address) {
			found = append(found, *address)
		}
	}
	return found
}
