package topoview

import (
	"fmt"

	"hydra/topology"
)

type deviceJSON struct {
	Address     string     `json:"address"`
	Label       string     `json:"label,omitempty"`
	Role        string     `json:"role,omitempty"`
	Name        *string    `json:"name"`
	VendorID    *string    `json:"vendor_id"`
	DeviceID    *string    `json:"device_id"`
	Class       *string    `json:"class"`
	Driver      *string    `json:"driver"`
	NUMANode    *int       `json:"numa_node"`
	IOMMUGroup  *int       `json:"iommu_group"`
	RootComplex *string    `json:"root_complex"`
	Parent      *string    `json:"parent"`
	Link        *linkJSON  `json:"link"`
	MaxLink     *linkJSON  `json:"max_link"`
	BARs        []barJSON  `json:"bars"`
	ACS         *acsJSON   `json:"acs"`
	ATS         *atsJSON   `json:"ats"`
	SRIOV       *sriovJSON `json:"sriov"`
	Netdevs     []string   `json:"netdevs"`
	RDMA        []rdmaJSON `json:"rdma"`
}

type vfJSON struct {
	Address    string     `json:"address"`
	PF         *string    `json:"pf"`
	Index      *int       `json:"index"`
	Driver     *string    `json:"driver"`
	IOMMUGroup *int       `json:"iommu_group"`
	Netdevs    []string   `json:"netdevs"`
	RDMA       []rdmaJSON `json:"rdma"`
}

type linkJSON struct {
	SpeedGTs *float64 `json:"speed_gts"`
	Width    *int     `json:"width"`
	Gbps     float64  `json:"gbps"`
}

type barJSON struct {
	Index        int    `json:"index"`
	Bytes        uint64 `json:"bytes"`
	Prefetchable bool   `json:"prefetchable"`
	Is64Bit      bool   `json:"is_64bit"`
}

// A capability is null when unknown, and has "present": false when absent.
type acsJSON struct {
	Present   bool     `json:"present"`
	Supported []string `json:"supported,omitzero"`
	Enabled   []string `json:"enabled,omitzero"`
}

type atsJSON struct {
	Present bool  `json:"present"`
	Enabled *bool `json:"enabled,omitempty"`
}

type sriovJSON struct {
	Present  bool `json:"present"`
	TotalVFs *int `json:"total_vfs,omitempty"`
	NumVFs   *int `json:"num_vfs,omitempty"`
}

type rdmaJSON struct {
	Name     string     `json:"name"`
	Software bool       `json:"software"`
	NodeGUID *string    `json:"node_guid"`
	Firmware *string    `json:"firmware"`
	Ports    []portJSON `json:"ports"`
}

type portJSON struct {
	Number    int       `json:"number"`
	State     *string   `json:"state"`
	LinkLayer *string   `json:"link_layer"`
	Gbps      *float64  `json:"gbps"`
	LID       *int      `json:"lid"`
	GIDs      []gidJSON `json:"gids"`
}

type gidJSON struct {
	Index  int     `json:"index"`
	GID    string  `json:"gid"`
	Type   *string `json:"type"`
	Netdev *string `json:"netdev"`
}

func (v *View) deviceJSON(d *topology.Device) deviceJSON {
	described := deviceJSON{
		Address: d.Address, Label: v.label(d), Role: bridgeRole(d), Name: nonEmpty(d.Name),
		VendorID: hexID(uint32(d.VendorID), 4), DeviceID: hexID(uint32(d.DeviceID), 4), Class: hexID(d.Class, 6),
		Driver: v.driverJSON(d), NUMANode: d.NUMANode, IOMMUGroup: d.IOMMUGroup, RootComplex: nonEmpty(d.RootComplex),
		Link: newLinkJSON(d.Link), MaxLink: newLinkJSON(d.MaxLink),
		BARs:    orUnknown(each(d.BARs, func(bar topology.BAR) barJSON { return barJSON(bar) }), v.knows(topology.FactBARs)),
		Netdevs: v.netdevsJSON(d), RDMA: v.rdmaJSON(d),
	}
	for bridge := d.Parent; bridge != nil && described.Parent == nil; bridge = bridge.Parent {
		described.Parent = nonEmpty(bridge.Address)
	}
	if d.CapabilitiesKnown {
		described.ACS, described.ATS = &acsJSON{}, &atsJSON{}
	}
	if d.ACS != nil {
		described.ACS = &acsJSON{true, acsNames(d.ACS.Supported), acsNames(d.ACS.Enabled)}
	}
	if d.ATS != nil {
		described.ATS = &atsJSON{true, &d.ATS.Enabled}
	}
	if d.SRIOV != nil {
		described.SRIOV = &sriovJSON{true, d.SRIOV.TotalVFs, new(len(d.SRIOV.VFs))}
	} else if v.knows(topology.FactSRIOV) {
		described.SRIOV = &sriovJSON{}
	}
	return described
}

func (v *View) vfsJSON(yield func(vfJSON) bool) {
	indexes := map[*topology.Device]*int{}
	for _, d := range v.host.Devices {
		if d.SRIOV != nil {
			for index, vf := range d.SRIOV.VFs {
				indexes[vf] = &index
			}
		}
	}
	for _, vf := range v.ofKind(topology.KindVF) {
		described := vfJSON{vf.Address, nil, indexes[vf], v.driverJSON(vf), vf.IOMMUGroup, v.netdevsJSON(vf), v.rdmaJSON(vf)}
		if vf.PF != nil {
			described.PF = &vf.PF.Address
		}
		if !yield(described) {
			return
		}
	}
}

func bridgeRole(d *topology.Device) string {
	switch {
	case d.Kind != topology.KindBridge:
		return ""
	case d.Parent == nil:
		return "root-port"
	case d.IsSwitch():
		return "switch-upstream"
	}
	return "switch-downstream"
}

// driverJSON returns a device's driver: "" if it is unbound, and nil if that is unknown.
func (v *View) driverJSON(d *topology.Device) *string {
	if v.knows(topology.FactDrivers) {
		return &d.Driver
	}
	return nil
}

func (v *View) netdevsJSON(d *topology.Device) []string {
	return orUnknown(append([]string{}, d.Netdevs...), v.knows(topology.FactInterfaces))
}

func (v *View) rdmaJSON(d *topology.Device) []rdmaJSON {
	return orUnknown(each(d.RDMA, newRDMAJSON), v.knows(topology.FactInterfaces))
}

// orUnknown makes an empty list null where it does not mean "none".
func orUnknown[T any](items []T, known bool) []T {
	if len(items) == 0 && !known {
		return nil
	}
	return items
}

func newRDMAJSON(rdma *topology.RDMADevice) rdmaJSON {
	ports := each(rdma.Ports, func(port topology.RDMAPort) portJSON {
		gids := each(port.GIDs, func(gid topology.GID) gidJSON {
			return gidJSON{gid.Index, gid.Value, nonEmpty(gid.Type), nonEmpty(gid.Netdev)}
		})
		return portJSON{port.Number, nonEmpty(port.State), nonEmpty(port.LinkLayer), port.Gbps, port.LID, gids}
	})
	return rdmaJSON{rdma.Name, rdma.Software, nonEmpty(rdma.NodeGUID), nonEmpty(rdma.Firmware), ports}
}

func newLinkJSON(link *topology.Link) *linkJSON {
	if link == nil {
		return nil
	}
	return &linkJSON{link.Speed, link.Width, rounded(link.Gbps)}
}

func hexID(id uint32, digits int) *string {
	if id == 0 {
		return nil
	}
	return new(fmt.Sprintf("%0*x", digits, id))
}

func acsNames(flags topology.ACSFlags) []string {
	names := []string{}
	for bit, name := range []string{"SV", "TB", "RR", "CR", "UF", "EC", "DT"} {
		if flags>>bit&1 != 0 {
			names = append(names, name)
		}
	}
	return names
}
