package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/host"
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

// Overlay merges settings; later ones win where they have a value.
func Overlay(layers ...vf.Settings) vf.Settings {
	var merged vf.Settings
	for _, layer := range layers {
		_ = journal.ValueOf(layer).Decode(&merged) // it was encoded from the same type
	}
	return merged
}

// Usable returns what a new VF needs beside its identity. An InfiniBand one may
// start with its link forced down.
func Usable(infiniBand bool) vf.Settings {
	if infiniBand {
		return vf.Settings{LinkState: new("auto")}
	}
	return vf.Settings{}
}

// Applied returns a VF's settings once want is set. Removing a VLAN removes the
// priority and protocol of its tag too.
func Applied(have, want vf.Settings) vf.Settings {
	var untagged vf.Settings
	if want.VLAN != nil && *want.VLAN == 0 && positive(have.QoS) {
		untagged.QoS = new(0)
	}
	if want.VLAN != nil && *want.VLAN == 0 && isQinQ(have) {
		untagged.VLANProtocol = new("802.1q")
	}
	return Overlay(have, untagged, want)
}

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

// Supported explains a setting that a PF is known to lack. What only the driver
// knows is found when it is applied.
func Supported(state *host.State, pf *topology.Device, name string, s vf.Settings) error {
	refuse := func(cause, fix string) error { return problem.Input(name+" "+cause, fix) }
	if state.IsInfiniBand(pf) {
		rest := s
		rest.NodeGUID, rest.PortGUID, rest.LinkState = nil, nil, nil
		if names := Names(rest); len(names) > 0 {
			return refuse("is InfiniBand, whose VFs have no "+strings.Join(names, " or "),
				"leave that out; InfiniBand VFs are told apart by GUID, and separated by the subnet manager's partitions")
		}
		return nil
	}
	port, _ := state.Network.Port(pf.Address)
	legacyOnly := positive(s.VLAN) || s.SpoofCheck != nil || s.Trust != nil || s.LinkState != nil
	switch {
	case port != nil && port.Switchdev && pf.Driver == "mlx5_core" && legacyOnly:
		return refuse("is in switchdev mode, where a VF has no VLAN, spoof check, trust or link state of its own",
			"set those on its representor with tc or Open vSwitch, or run `devlink dev eswitch set pci/"+pf.Address+" mode legacy`")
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

// Taken returns who on this host has a MAC or GUID already, or "". The domain and
// the functions that are about to get an identity do not count.
func Taken(state *host.State, address, domain string, functions ...string) string {
	counts := func(function string) bool { return function == "" || !slices.Contains(functions, function) }
	if state.Libvirt != nil {
		for _, other := range state.Libvirt.Domains {
			if other.Name != domain && slices.Contains(other.MACs, address) {
				return "the VM " + other.Name
			}
		}
	}
	for _, device := range state.Topology.Devices {
		for _, rdma := range device.RDMA {
			if counts(device.Address) && strings.ReplaceAll(rdma.NodeGUID, ":", "") == strings.ReplaceAll(address, ":", "") {
				return "the RDMA device " + rdma.Name
			}
		}
	}
	if state.Network == nil {
		return ""
	}
	for _, link := range state.Network.Interfaces {
		if link.MAC == address && counts(link.Function) {
			return "the interface " + link.Name
		}
	}
	for _, pf := range slices.Sorted(maps.Keys(state.Network.Ports)) {
		port := state.Network.Ports[pf]
		for _, index := range slices.Sorted(maps.Keys(port.VFs)) {
			if slices.Contains(identity.Of(port.VFs[index]), address) && counts(port.VFAddress(pf, index)) {
				return fmt.Sprintf("VF %d of %s", index, port.Interface)
			}
		}
	}
	return ""
}
