// Package manage plans the commands that change one thing by hand: VFs,
// attached devices and SoftRoCE. They use the same steps, guards and journal as
// a lab, and each plan is a function of an observed host.
package manage

import (
	"fmt"
	"maps"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
	"hydra/vm"
)

// Listing is a host's PFs and their VFs.
type Listing struct {
	Schema int  `json:"schema"`
	PFs    []PF `json:"pfs"`
	// Unknown gives the reason for each fact that could not be read.
	Unknown map[string]string `json:"unknown"`
}

// PF is an SR-IOV NIC.
type PF struct {
	Address   string   `json:"address"`
	Interface string   `json:"interface"`
	RDMA      []string `json:"rdma_devices"`
	Driver    string   `json:"driver"`
	// LinkType is ethernet or infiniband.
	LinkType  string `json:"link_type"`
	Up        *bool  `json:"up"`
	MTU       *int   `json:"mtu"`
	Switchdev bool   `json:"switchdev"`
	TotalVFs  *int   `json:"total_vfs"`
	VFs       []VF   `json:"vfs"`
}

// VF is one VF with its settings and its user.
type VF struct {
	Index   int    `json:"index"`
	Address string `json:"address"`
	vf.Settings
	Driver     string   `json:"driver"`
	IOMMUGroup *int     `json:"iommu_group"`
	Interfaces []string `json:"interfaces"`
	// VMs have it now or at their next start.
	VMs []string `json:"vms"`
	// InUse says what else uses it, if no VM does.
	InUse string `json:"in_use,omitempty"`
}

// List describes one PF or, if name is empty, all that have SR-IOV.
func List(state *host.State, name string) (*Listing, error) {
	pfs := slices.DeleteFunc(state.Topology.NICs(), func(nic *topology.Device) bool { return nic.SRIOV == nil })
	if name != "" {
		pf, err := findPF(state, name)
		if err != nil {
			return nil, err
		}
		pfs = []*topology.Device{pf}
	}
	listing := &Listing{Schema: 1, PFs: []PF{}, Unknown: map[string]string{}}
	for _, fact := range []string{"libvirt", "holders", "network"} {
		if reason := state.Unknown[fact]; reason != "" {
			listing.Unknown[fact] = reason
		}
	}
	for _, pf := range pfs {
		listing.PFs = append(listing.PFs, describePF(state, pf))
	}
	return listing, nil
}

func findPF(state *host.State, name string) (*topology.Device, error) {
	pf, err := state.FindNIC(name)
	if err == nil && pf.SRIOV == nil {
		err = guard.NoSRIOV(state, pf)
	}
	return pf, err
}

func describePF(state *host.State, pf *topology.Device) PF {
	described := PF{Address: pf.Address, RDMA: []string{}, Driver: pf.Driver, LinkType: "ethernet", TotalVFs: pf.SRIOV.TotalVFs, VFs: []VF{}}
	if state.IsInfiniBand(pf) {
		described.LinkType = "infiniband"
	}
	for _, device := range pf.RDMA {
		described.RDMA = append(described.RDMA, device.Name)
	}
	vfs := map[int]VF{}
	if port, link := state.Network.Port(pf.Address); port != nil {
		described.Interface, described.Up, described.MTU, described.Switchdev = link.Name, &link.Up, &link.MTU, port.Switchdev
		for index, settings := range port.VFs {
			vfs[index] = VF{Index: index, Settings: settings, Interfaces: []string{}, VMs: []string{}}
		}
	}
	for index, device := range pf.SRIOV.VFs {
		entry := VF{
			Index: index, Address: device.Address, Settings: vfs[index].Settings, Driver: device.Driver, IOMMUGroup: device.IOMMUGroup,
			Interfaces: append([]string{}, device.Netdevs...), VMs: []string{},
		}
		for _, domain := range guard.Domains(state, device.Address) {
			entry.VMs = append(entry.VMs, domain.Name)
		}
		if err := guard.Idle(state, device); err != nil && len(entry.VMs) == 0 {
			entry.InUse = problem.Cause(err)
		}
		vfs[index] = entry
	}
	for _, index := range slices.Sorted(maps.Keys(vfs)) {
		described.VFs = append(described.VFs, vfs[index])
	}
	return described
}

// port is a PF that can be changed: it has SR-IOV and an interface.
type port struct {
	*topology.Device
	state *host.State
	facts *host.Port
	link  *host.Interface
}

func findPort(state *host.State, name string) (port, error) {
	pf, err := findPF(state, name)
	if err != nil {
		return port{}, err
	}
	facts, link := state.Network.Port(pf.Address)
	if link == nil {
		return port{}, guard.NoInterface(pf)
	}
	return port{pf, state, facts, link}, nil
}

func (p port) vfName(index int) string { return fmt.Sprintf("VF %d of %s", index, p.link.Name) }

// VM is a domain and its host devices.
type VM struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Lab is empty unless hydra made the VM.
	Lab     string     `json:"lab"`
	Devices []VMDevice `json:"devices"`
}

// VMDevice is a host function of a domain.
type VMDevice struct {
	vm.Function
	Name string `json:"name"`
}

// VMs lists every domain.
func VMs(state *host.State) []VM {
	machines := []VM{}
	for _, domain := range state.Libvirt.Domains {
		machine := VM{Name: domain.Name, State: domain.State, Devices: []VMDevice{}}
		if domain.Label != nil {
			machine.Lab = domain.Label.Lab
		}
		for _, function := range domain.Functions {
			name := function.Address + " (absent)"
			if device := state.Topology.Device(function.Address); device != nil {
				name = describe(state, device)
			}
			machine.Devices = append(machine.Devices, VMDevice{function, name})
		}
		machines = append(machines, machine)
	}
	return machines
}
