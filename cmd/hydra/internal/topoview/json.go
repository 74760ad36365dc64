package topoview

import (
	"math"
	"slices"

	"hydra/topology"
)

// The JSON types are apart from the model so that either can change alone.
// Throughout, null means unknown or not applicable; "unknown" says which facts
// the source lacks.
type reportJSON struct {
	Schema        int                      `json:"schema"`
	Host          *string                  `json:"host"`
	IOMMU         *bool                    `json:"iommu"`
	NUMANodes     []nodeJSON               `json:"numa_nodes"`
	RootComplexes []string                 `json:"root_complexes"`
	GPUs          []deviceJSON             `json:"gpus"`
	NICs          []deviceJSON             `json:"nics"`
	VFs           []vfJSON                 `json:"vfs"`
	NVSwitches    []deviceJSON             `json:"nvswitches"`
	Bridges       []deviceJSON             `json:"bridges"`
	Others        []deviceJSON             `json:"others,omitzero"`
	OtherRDMA     []rdmaJSON               `json:"other_rdma"`
	Pairs         []pairJSON               `json:"pairs"`
	GPUPairs      []gpuPairJSON            `json:"gpu_pairs"`
	Unknown       map[topology.Fact]string `json:"unknown"`
}

type nodeJSON struct {
	ID          int     `json:"id"`
	CPUs        *string `json:"cpus"`
	MemoryBytes *uint64 `json:"memory_bytes"`
}

type routeJSON struct {
	Path           string   `json:"path"`
	Bridges        []string `json:"bridges"`
	NarrowestLink  *string  `json:"narrowest_link"`
	CeilingGbps    *float64 `json:"ceiling_gbps"`
	MaxCeilingGbps *float64 `json:"max_ceiling_gbps"`
}

type pairJSON struct {
	GPU string `json:"gpu"`
	NIC string `json:"nic"`
	routeJSON
	NCCLPath       string  `json:"nccl_path"`
	NCCLNearEnough *bool   `json:"nccl_near_enough"`
	NCCLGPUDirect  *bool   `json:"nccl_gpudirect"`
	NCCLReason     *string `json:"nccl_reason"`
}

type gpuPairJSON struct {
	GPU  string `json:"gpu"`
	Peer string `json:"peer"`
	routeJSON
}

// JSON returns the value that -o json encodes.
func (v *View) JSON() any {
	report := reportJSON{
		Schema: 1, Host: nonEmpty(v.host.Name), IOMMU: v.host.IOMMU,
		NUMANodes: each(v.host.Nodes, func(node topology.Node) nodeJSON {
			return nodeJSON{node.ID, nonEmpty(ranges(node.CPUs)), node.MemoryBytes}
		}),
		RootComplexes: v.rootComplexes(),
		GPUs:          each(v.gpus, v.deviceJSON),
		NICs:          each(v.nics, v.deviceJSON),
		VFs:           v.vfsJSON(),
		NVSwitches:    each(v.ofKind(topology.KindNVSwitch), v.deviceJSON),
		Bridges:       each(v.ofKind(topology.KindBridge), v.deviceJSON),
		OtherRDMA:     each(v.looseRDMA(), newRDMAJSON),
		Pairs:         []pairJSON{},
		GPUPairs:      []gpuPairJSON{},
		Unknown:       v.host.Unknown,
	}
	if v.all {
		report.Others = each(v.ofKind(topology.KindOther), v.deviceJSON)
	}
	if report.Unknown == nil {
		report.Unknown = map[topology.Fact]string{}
	}
	for i, gpu := range v.gpus {
		for _, nic := range v.nics {
			p := v.pairOf(gpu, nic)
			report.Pairs = append(report.Pairs, pairJSON{
				gpu.Address, nic.Address, newRouteJSON(p.route), pathText(p.route.NCCLPath),
				p.route.NCCLNearEnough, p.gpuDirect, nonEmpty(p.reason),
			})
		}
		for _, peer := range v.gpus[i+1:] {
			report.GPUPairs = append(report.GPUPairs, gpuPairJSON{gpu.Address, peer.Address, newRouteJSON(topology.RouteBetween(gpu, peer))})
		}
	}
	return report
}

func (v *View) rootComplexes() []string {
	buses := each(v.host.Devices, func(d *topology.Device) string { return d.RootComplex })
	slices.Sort(buses)
	return slices.DeleteFunc(slices.Compact(buses), func(bus string) bool { return bus == "" })
}

func newRouteJSON(route topology.Route) routeJSON {
	described := routeJSON{Path: pathText(route.Path), Bridges: each(route.Bridges, func(d *topology.Device) string { return d.Address })}
	if hop := route.NarrowestMax; hop != nil {
		described.NarrowestLink, described.MaxCeilingGbps = &hop.Device.Address, new(rounded(hop.Link.Gbps))
	}
	if hop := route.Narrowest; hop != nil {
		described.NarrowestLink, described.CeilingGbps = &hop.Device.Address, new(rounded(hop.Link.Gbps))
	}
	return described
}

func rounded(gbps float64) float64 { return math.Round(gbps*100) / 100 }

// each never returns nil, which would encode as null.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, it := range items {
		converted[i] = convert(it)
	}
	return converted
}

func nonEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
