package topoview

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"hydra/topology"
)

// NCCL returns a file for NCCL_TOPO_FILE. It is written by hand, as NCCL's
// parser takes no XML declaration, tabs or text. Unknown attributes are left
// out, for NCCL to read from the machine.
func (v *View) NCCL() string {
	var out strings.Builder
	out.WriteString("<system version=\"1\">\n")
	for _, node := range v.outline(false) {
		body := ncclChildren(node, "    ")
		if body == "" {
			continue
		}
		fmt.Fprintf(&out, "  <cpu%s>\n%s  </cpu>\n", v.ncclCPU(node), body)
	}
	out.WriteString("</system>\n")
	return out.String()
}

func attribute(name, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(` %s="%s"`, name, html.EscapeString(value))
}

func (v *View) ncclCPU(node *item) string {
	text := attribute("numaid", cmp.Or(strings.TrimSuffix(strings.TrimPrefix(node.title, "NUMA node "), unknown), "-1"))
	if node.node != nil {
		text += attribute("affinity", cpuMask(node.node.CPUs))
	}
	cpu := v.host.CPU
	text += attribute("arch", strings.NewReplacer("aarch64", "arm64", "ppc64le", "ppc64").Replace(cpu.Arch))
	text += attribute("vendor", cpu.Vendor)
	if cpu.Family != nil && cpu.Model != nil {
		// NCCL shifts the extended family left where everyone else adds it.
		family := min(*cpu.Family, 0xf) + max(*cpu.Family-0xf, 0)<<4
		text += fmt.Sprintf(` familyid="%d" modelid="%d"`, family, *cpu.Model)
	}
	return text
}

// cpuMask returns "" for a mask past the 253 characters that NCCL takes.
func cpuMask(cpus []int) string {
	const mostWords = 28
	if len(cpus) == 0 || cpus[len(cpus)-1]/32 >= mostWords {
		return ""
	}
	words := make([]uint32, cpus[len(cpus)-1]/32+1)
	for _, cpu := range cpus {
		words[cpu/32] |= 1 << (cpu % 32)
	}
	slices.Reverse(words)
	return strings.Join(each(words, func(word uint32) string { return fmt.Sprintf("%08x", word) }), ",")
}

func ncclChildren(parent *item, indent string) string {
	var out strings.Builder
	for _, it := range parent.children {
		switch it.role {
		case roleRootComplex:
			out.WriteString(ncclChildren(it, indent))
		case roleGPU, roleNIC:
			fmt.Fprintf(&out, "%s<pci%s/>\n", indent, ncclPCI(it.device))
		case roleSwitch:
			if body := ncclChildren(it, indent+"  "); body != "" {
				fmt.Fprintf(&out, "%s<pci%s>\n%s%s</pci>\n", indent, ncclPCI(it.device), body, indent)
			}
		}
	}
	return out.String()
}

func ncclPCI(d *topology.Device) string {
	text := attribute("busid", d.Address)
	if d.Class != 0 {
		text += fmt.Sprintf(` class="0x%06x"`, d.Class)
	}
	if d.VendorID != 0 && d.DeviceID != 0 {
		text += fmt.Sprintf(` vendor="0x%04x" device="0x%04x"`, d.VendorID, d.DeviceID)
	}
	if d.SubsystemVendorID != 0 {
		text += fmt.Sprintf(` subsystem_vendor="0x%04x" subsystem_device="0x%04x"`, d.SubsystemVendorID, d.SubsystemDeviceID)
	}
	// NCCL wants what the link can do: an idle GPU's present speed would mislead it.
	speed, width := lanesOf(cmp.Or(d.MaxLink, d.Link))
	if d.Parent != nil && d.Parent.MaxLink != nil {
		portSpeed, portWidth := lanesOf(d.Parent.MaxLink)
		speed, width = min(speed, portSpeed), min(width, portWidth)
	}
	if width > 0 {
		text += fmt.Sprintf(` link_speed="%.1f GT/s PCIe" link_width="%d"`, speed, width)
	}
	return text
}

// lanesOf returns a link's speed and width. Where only its rate is known, it
// returns the widest link of that rate, which is the same to NCCL.
func lanesOf(link *topology.Link) (speed float64, width int) {
	if link == nil {
		return 0, 0
	}
	if link.Speed != nil && link.Width != nil {
		return *link.Speed, *link.Width
	}
	laneGbps := []float64{2, 4, 7.877, 15.754, 31.508, 60.5}
	for width := 16; width > 0; width /= 2 {
		for generation, gbps := range laneGbps {
			if math.Abs(gbps*float64(width)/link.Gbps-1) < 0.005 {
				return generations[generation], width
			}
		}
	}
	return 0, 0
}
