package topoview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fatih/color"

	"hydra/topology"
)

var rolePaints = map[role]color.Attribute{
	roleGPU: color.FgGreen, roleNIC: color.FgCyan, roleVF: color.FgCyan, roleNVSwitch: color.FgMagenta,
}

// Tree returns the tree, each GPU's nearest NICs, and what is unknown.
func (v *View) Tree(coloured bool) string {
	p := &page{coloured: coloured, width: v.Width}
	p.table(p.flow("", join(": ", v.host.Name, strings.Join(v.summary(), ", ")), color.Bold))
	nodes := v.outline(v.all)
	p.fit(4, func(columns int) (rows [][]cell) {
		for _, node := range nodes {
			rows = append(rows, nil, []cell{{{node.title, color.Bold}, {strings.TrimRight("  "+nodeDetails(node.node), " "), color.Faint}}})
			rows = append(rows, v.rowsBelow(p, node, "", columns)...)
		}
		return rows
	})
	v.writeOtherRDMA(p)
	v.writeNearest(p)
	v.writeUnknownFacts(p)
	return p.String()
}

// rowsBelow returns the rows of everything below parent. Cells beyond the given number of columns go on a
// line under their row.
func (v *View) rowsBelow(p *page, parent *item, indent string, columns int) (rows [][]cell) {
	for i, it := range parent.children {
		branch, trunk := "├─ ", "│  "
		if i == len(parent.children)-1 {
			branch, trunk = "└─ ", "   "
		}
		row := []cell{{{indent + branch, color.Faint}, {it.title, rolePaints[it.role]}}}
		below := ""
		if d := it.device; d != nil {
			if it.title != "" {
				row[0] = append(row[0], span{text: " "})
			}
			row[0] = append(row[0], span{text: d.Address})
			link := plain(linkText(d))
			if isDowngraded(d) && it.role != rolePort {
				link[0].paint = color.FgYellow
			}
			row = append(row, link, v.modelCell(it), plain(v.details(it)))
			// Interfaces get a line of their own where they would make this one long.
			below = interfaces(d)
			if row[3].width() == 0 {
				row[3], below = plain(below), ""
			}
		} else if it.folded != nil {
			row = append(row, nil, nil, plain(v.driverCounts(it.folded)))
		}
		kept, stem := min(columns, len(row)), "   "
		if len(it.children) > 0 {
			stem = "│  "
		}
		rows = append(rows, row[:kept])
		if text := join(", ", append(each(row[kept:], cell.text), below)...); text != "" {
			rows = append(rows, p.flow(indent+trunk+stem, text, 0)...)
		}
		rows = append(rows, v.rowsBelow(p, it, indent+trunk, columns)...)
	}
	return rows
}

const longestModel = 32

func (v *View) modelCell(it *item) cell {
	name := model(it.device)
	switch {
	case v.all:
		return plain(name)
	case it.role == roleSwitch:
		return nil
	}
	return plain(shorten(name, longestModel))
}

// interfaces lists a function's RDMA devices and netdevs.
func interfaces(d *topology.Device) string {
	parts := each(d.RDMA, rdmaText)
	// A PF in switchdev mode has a netdev for each VF.
	const mostNetdevs = 2
	parts = append(parts, d.Netdevs[:min(len(d.Netdevs), mostNetdevs)]...)
	if extra := len(d.Netdevs) - mostNetdevs; extra > 0 {
		parts = append(parts, fmt.Sprintf("+%d netdevs", extra))
	}
	return strings.Join(parts, ", ")
}

func (v *View) details(it *item) string {
	d := it.device
	if d.Kind == topology.KindBridge {
		return v.acsText(it)
	}
	var parts []string
	if d.Driver != "" || d.Kind != topology.KindOther {
		parts = append(parts, v.driverText(d))
	}
	if d.Kind == topology.KindGPU && len(d.BARs) > 0 {
		largest := slices.MaxFunc(d.BARs, func(a, b topology.BAR) int { return cmp.Compare(a.Bytes, b.Bytes) })
		parts = append(parts, "BAR "+size(largest.Bytes))
	}
	if d.IOMMUGroup != nil {
		parts = append(parts, fmt.Sprint("group ", *d.IOMMUGroup))
	}
	if d.SRIOV != nil && d.SRIOV.TotalVFs != nil && d.Kind == topology.KindNIC {
		parts = append(parts, fmt.Sprintf("VFs %d/%d", len(d.SRIOV.VFs), *d.SRIOV.TotalVFs))
	}
	if d.ATS != nil {
		parts = append(parts, "ATS "+onOff(d.ATS.Enabled))
	}
	return join(", ", parts...)
}

// acsText says where ACS sends peer traffic up to the root complex. In the pruned tree, a switch's text
// counts those of its ports that lead to a device that is shown.
func (v *View) acsText(bridge *item) string {
	if v.all {
		if redirects(bridge.device) {
			return "ACS redirect"
		}
		return ""
	}
	ports := map[*topology.Device]bool{}
	for _, child := range bridge.children {
		if child.device != nil && redirects(child.device.Parent) {
			ports[child.device.Parent] = true
		}
	}
	if len(ports) == 0 {
		return ""
	}
	return "ACS redirect on " + count(len(ports), "port", "ports")
}

func (v *View) driverText(d *topology.Device) string {
	if d.Driver == "" && v.knows(topology.FactDrivers) {
		return "no driver"
	}
	return d.Driver
}

func (v *View) driverCounts(devices []*topology.Device) string {
	counts := map[string]int{}
	for _, d := range devices {
		counts[v.driverText(d)]++
	}
	var parts []string
	for _, driver := range slices.Sorted(maps.Keys(counts)) {
		if len(counts) == 1 {
			return driver
		}
		parts = append(parts, fmt.Sprintf("%s ×%d", driver, counts[driver]))
	}
	return strings.Join(parts, ", ")
}

// rdmaWithoutFunction returns the RDMA devices that belong to no PCI function.
func (v *View) rdmaWithoutFunction() []*topology.RDMADevice {
	attached := map[*topology.RDMADevice]bool{}
	for _, d := range v.host.Devices {
		for _, rdma := range d.RDMA {
			attached[rdma] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(v.host.RDMA), func(rdma *topology.RDMADevice) bool { return attached[rdma] })
}

func (v *View) writeOtherRDMA(p *page) {
	for i, rdma := range v.rdmaWithoutFunction() {
		if i == 0 {
			p.line()
			p.line(span{"Other RDMA devices", color.Bold})
		}
		p.line(span{text: "  " + rdmaText(rdma)})
	}
}

func (v *View) writeNearest(p *page) {
	nearest := v.nearest()
	if len(nearest) == 0 {
		return
	}
	var heading []cell
	for _, title := range []string{"GPU", "Nearest NIC", "Path", "PCIe ceiling", "NCCL GPUDirect by default"} {
		heading = append(heading, painted(title, color.Bold))
	}
	var table [][]cell
	for _, pairs := range nearest {
		first := pairs[0]
		verdict := painted("yes", color.FgGreen)
		if first.gpuDirect == nil {
			verdict = plain(unknown + ": " + first.reason)
		} else if !*first.gpuDirect {
			verdict = painted("no: "+first.reason, color.FgYellow)
		}
		nics := v.nicsOf(pairs, 2, func(nic *topology.Device) string { return join(" ", v.label(nic), interfaceName(nic)) })
		table = append(table, []cell{
			plain(v.label(first.gpu)), plain(nics), painted(pathText(first.route.Path), pathPaints[first.route.Path]),
			plain(ceilingText(first.route)), verdict,
		})
	}
	p.fit(len(heading), func(columns int) [][]cell {
		rows := [][]cell{nil, heading[:columns]}
		for _, row := range table {
			rows = append(rows, row[:columns])
			for column := columns; column < len(row); column++ {
				rows = append(rows, p.flow("  ", heading[column].text()+": "+row[column].text(), row[column][0].paint)...)
			}
		}
		return rows
	})
}

func (v *View) writeUnknownFacts(p *page) {
	for i, gap := range v.unknownFacts() {
		if i == 0 {
			p.line()
			p.line(span{"Unknown", color.Bold})
		}
		p.table(p.flow("  ", gap, 0))
	}
}
