package manage

import (
	"context"
	"maps"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/guard"
	"hydra/internal/change/pf"
	"hydra/internal/host"
	"hydra/vf"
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
	// VMs are the VMs that have it, now or at their next start.
	VMs []string `json:"vms"`
	// InUse says what else uses it, if no VM does.
	InUse string `json:"in_use,omitempty"`
}

// List describes the named PF or, if name is empty, all that have SR-IOV.
func List(ctx context.Context, name string) (*Listing, error) {
	state, err := host.Observe(ctx)
	if err != nil {
		return nil, err
	}
	return list(state, name)
}

func list(state *host.State, name string) (*Listing, error) {
	listing := &Listing{Schema: 1, PFs: []PF{}, Unknown: map[string]string{}}
	for _, fact := range []string{"libvirt", "holders", "network"} {
		if reason := state.Unknown[fact]; reason != "" {
			listing.Unknown[fact] = reason
		}
	}
	if name != "" {
		port, err := pf.Find(state, name)
		if err != nil {
			return nil, err
		}
		listing.PFs = append(listing.PFs, describePF(port))
		return listing, nil
	}
	for _, nic := range state.Topology.NICs() {
		if nic.SRIOV != nil {
			listing.PFs = append(listing.PFs, describePF(pf.Of(state, nic)))
		}
	}
	return listing, nil
}

func describePF(port pf.Port) PF {
	described := PF{
		Address: port.Address, RDMA: []string{}, Driver: port.Driver, LinkType: "ethernet", TotalVFs: port.SRIOV.TotalVFs, VFs: []VF{},
	}
	if port.InfiniBand {
		described.LinkType = "infiniband"
	}
	for _, device := range port.RDMA {
		described.RDMA = append(described.RDMA, device.Name)
	}
	// The PF's driver and the PCI bus each list the VFs, and may differ while VFs come or go.
	indexes := map[int]bool{}
	if port.Facts != nil {
		described.Interface, described.Switchdev = port.Link.Name, port.Facts.Switchdev
		described.Up, described.MTU = &port.Link.Up, &port.Link.MTU
		for index := range port.Facts.VFs {
			indexes[index] = true
		}
	}
	for index := range port.VFs() {
		indexes[index] = true
	}
	for _, index := range slices.Sorted(maps.Keys(indexes)) {
		described.VFs = append(described.VFs, describeVF(port, index))
	}
	return described
}

func describeVF(port pf.Port, index int) VF {
	described := VF{Index: index, Interfaces: []string{}, VMs: []string{}}
	described.Settings, _ = port.Settings(index)
	if index >= len(port.VFs()) {
		return described
	}
	device := port.VFs()[index]
	described.Address, described.Driver, described.IOMMUGroup = device.Address, device.Driver, device.IOMMUGroup
	described.Interfaces = append(described.Interfaces, device.Netdevs...)
	for _, domain := range guard.Domains(port.Host, device.Address) {
		described.VMs = append(described.VMs, domain.Name)
	}
	if err := guard.Idle(port.Host, device); err != nil && len(described.VMs) == 0 {
		described.InUse = problem.Cause(err)
	}
	return described
}
