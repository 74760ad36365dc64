package host

import (
	"fmt"
	"slices"
	"strings"

	"hydra/internal/problem"
	"hydra/topology"
)

// Find returns the PCI function that a person means by an interface, an RDMA
// device, or a PCI address with or without its domain. It returns nil for none.
func (s *State) Find(name string) *topology.Device {
	name = strings.TrimSpace(name)
	address := FullAddress(name)
	for _, device := range s.Topology.Devices {
		isRDMA := func(rdma *topology.RDMADevice) bool { return rdma.Name == name }
		if device.Address == address || slices.Contains(device.Netdevs, name) || slices.ContainsFunc(device.RDMA, isRDMA) {
			return device
		}
	}
	return nil
}

// FullAddress returns a PCI address as sysfs writes it, or "". It also takes
// libvirt's pci_0000_3b_00_0 and NVML's eight-digit domain.
func FullAddress(text string) string {
	text = strings.ToLower(text)
	if rest, ok := strings.CutPrefix(text, "pci_"); ok {
		text = strings.Replace(strings.Replace(rest, "_", ":", 2), "_", ".", 1)
	}
	if strings.Count(text, ":") == 1 {
		text = "0:" + text
	}
	var domain, bus, slot, function uint
	var extra string
	if n, _ := fmt.Sscanf(text, "%x:%x:%x.%x%s", &domain, &bus, &slot, &function, &extra); n != 4 || domain > 0xffffffff || bus > 0xff || slot > 0x1f || function > 7 {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
}

// FindNIC is Find for a network PF, and says what there is when it finds none.
func (s *State) FindNIC(name string) (*topology.Device, error) {
	device := s.Find(name)
	switch {
	case device != nil && device.Kind == topology.KindNIC:
		return device, nil
	case device != nil && device.PF != nil:
		return nil, problem.Input(name+" is a VF", "name its PF, "+s.ShortName(device.PF))
	}
	var names []string
	for _, nic := range s.Topology.NICs() {
		names = append(names, s.Name(nic))
	}
	fix := "this host has no PCI NIC"
	if len(names) > 0 {
		fix = "name one of " + strings.Join(names, ", ")
	}
	return nil, problem.Input(fmt.Sprintf("%q is not a NIC of this host", name), fix)
}

// Name is how a person knows a device: "ens1 (0000:23:00.0)", or its address.
func (s *State) Name(device *topology.Device) string {
	if short := s.ShortName(device); short != device.Address {
		return short + " (" + device.Address + ")"
	}
	return device.Address
}

// ShortName is a device's interface, or its address.
func (s *State) ShortName(device *topology.Device) string {
	if _, link := s.Network.Port(device.Address); link != nil {
		return link.Name
	}
	if len(device.Netdevs) > 0 {
		return device.Netdevs[0]
	}
	return device.Address
}
