package topoview

import (
	"io"
	"iter"
	"maps"
	"math"
	"slices"

	"hydra/topology"
)

// The JSON types are apart from the model so that either can change alone.
// Throughout, null means unknown or not applicable; "unknown" says which facts
// the source lacks.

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

// WriteJSON writes the report of -o json.
func (v *View) WriteJSON(w io.Writer) error {
	report := newObjectWriter(w)
	report.member("schema", 1)
	report.member("host", nonEmpty(v.host.Name))
	report.member("iommu", v.host.IOMMU)
	writeRows(report, "numa_nodes", slices.Values(each(v.host.Nodes, func(node topology.Node) nodeJSON {
		return nodeJSON{node.ID, nonEmpty(ranges(node.CPUs)), node.MemoryBytes}
	})))
	report.member("root_complexes", v.rootComplexes())
	writeRows(report, "gpus", v.devicesJSON(topology.KindGPU))
	writeRows(report, "nics", v.devicesJSON(topology.KindNIC))
	writeRows(report, "vfs", v.vfsJSON)
	writeRows(report, "nvswitches", v.devicesJSON(topology.KindNVSwitch))
	writeRows(report, "bridges", v.devicesJSON(topology.KindBridge))
	if v.all {
		writeRows(report, "others", v.devicesJSON(topology.KindOther))
	}
	writeRows(report, "other_rdma", slices.Values(each(v.rdmaWithoutFunction(), newRDMAJSON)))
	writeRows(report, "pairs", v.pairsJSON)
	writeRows(report, "gpu_pairs", v.gpuPairsJSON)
	gaps := map[topology.Fact]string{}
	maps.Copy(gaps, v.host.Unknown)
	report.member("unknown", gaps)
	return report.close()
}

func (v *View) devicesJSON(kind topology.Kind) iter.Seq[deviceJSON] {
	return slices.Values(each(v.ofKind(kind), v.deviceJSON))
}

func (v *View) pairsJSON(yield func(pairJSON) bool) {
	for _, gpu := range v.gpus {
		for _, nic := range v.nics {
			p := v.pairOf(gpu, nic)
			if !yield(pairJSON{
				gpu.Address, nic.Address, newRouteJSON(p.route),
				pathText(p.route.NCCLPath), p.route.NCCLNearEnough, p.gpuDirect, nonEmpty(p.reason),
			}) {
				return
			}
		}
	}
}

func (v *View) gpuPairsJSON(yield func(gpuPairJSON) bool) {
	for i, gpu := range v.gpus {
		for _, peer := range v.gpus[i+1:] {
			if !yield(gpuPairJSON{gpu.Address, peer.Address, newRouteJSON(topology.RouteBetween(gpu, peer))}) {
				return
			}
		}
	}
}

func (v *View) rootComplexes() []string {
	buses := each(v.host.Devices, func(d *topology.Device) string { return d.RootComplex })
	buses = slices.Compact(buses)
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

// each converts every item. It never returns nil, which would encode as null.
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
