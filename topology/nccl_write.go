package topology

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// ncclBranch is a CPU, a switch or a device, with what is below it.
type ncclBranch struct {
	device *Device
	below  []*ncclBranch
}

func (b *ncclBranch) child(device *Device) *ncclBranch {
	at := slices.IndexFunc(b.below, func(child *ncclBranch) bool { return child.device == device })
	if at < 0 {
		at, b.below = len(b.below), append(b.below, &ncclBranch{device: device})
	}
	return b.below[at]
}

// FormatNCCL returns the host as a file for NCCL_TOPO_FILE. Unknown attributes are left out, for NCCL to
// read from the machine. It does not use encoding/xml, because NCCL's parser (src/graph/xml.cc) takes no
// XML declaration, tabs or text.
func FormatNCCL(host *Host) string {
	cpus := map[int]*ncclBranch{}
	for _, device := range host.Devices {
		if device.Kind != KindGPU && device.Kind != KindNIC {
			continue
		}
		node := -1
		if device.NUMANode != nil {
			node = *device.NUMANode
		}
		cpus[node] = cmp.Or(cpus[node], &ncclBranch{})
		above := cpus[node]
		for _, upstream := range device.Switches() {
			if upstream.Address != "" {
				above = above.child(upstream)
			}
		}
		above.child(device)
	}
	var out strings.Builder
	out.WriteString("<system version=\"1\">\n")
	for _, node := range slices.Sorted(maps.Keys(cpus)) {
		fmt.Fprintf(&out, "  <cpu%s>\n%s  </cpu>\n", cpuAttributes(host, node), cpus[node].body("    "))
	}
	out.WriteString("</system>\n")
	return out.String()
}

func (b *ncclBranch) body(indent string) string {
	var out strings.Builder
	for _, child := range b.below {
		if len(child.below) == 0 {
			fmt.Fprintf(&out, "%s<pci%s/>\n", indent, pciAttributes(child.device))
		} else {
			fmt.Fprintf(&out, "%s<pci%s>\n%s%s</pci>\n", indent, pciAttributes(child.device), child.body(indent+"  "), indent)
		}
	}
	return out.String()
}

func ncclAttribute(name, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(` %s="%s"`, name, html.EscapeString(value))
}

func cpuAttributes(host *Host, id int) string {
	text := ncclAttribute("numaid", strconv.Itoa(id))
	for _, node := range host.Nodes {
		if node.ID == id {
			text += ncclAttribute("affinity", cpuMask(node.CPUs))
		}
	}
	cpu := host.CPU
	text += ncclAttribute("arch", strings.NewReplacer("aarch64", "arm64", "ppc64le", "ppc64").Replace(cpu.Arch))
	text += ncclAttribute("vendor", cpu.Vendor)
	if cpu.Family != nil && cpu.Model != nil {
		// NCCL shifts the extended family left by four bits, where the kernel adds it (familyid in NCCL's
		// src/graph/xml.cc).
		family := min(*cpu.Family, 0xf) + max(*cpu.Family-0xf, 0)<<4
		text += fmt.Sprintf(` familyid="%d" modelid="%d"`, family, *cpu.Model)
	}
	return text
}

// cpuMask writes CPUs as a hex mask. It returns "" if that would be longer than the 253 characters that
// NCCL takes.
func cpuMask(cpus []int) string {
	const mostWords = 28
	if len(cpus) == 0 || cpus[len(cpus)-1]/32 >= mostWords {
		return ""
	}
	words := make([]uint32, cpus[len(cpus)-1]/32+1)
	for _, cpu := range cpus {
		words[cpu/32] |= 1 << (cpu % 32)
	}
	var groups []string
	for _, word := range slices.Backward(words) {
		groups = append(groups, fmt.Sprintf("%08x", word))
	}
	return strings.Join(groups, ",")
}

func pciAttributes(d *Device) string {
	text := ncclAttribute("busid", d.Address)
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
func lanesOf(link *Link) (speed float64, width int) {
	if link == nil {
		return 0, 0
	}
	if link.Speed != nil && link.Width != nil {
		return *link.Speed, *link.Width
	}
	speeds, laneGbps := []float64{2.5, 5, 8, 16, 32, 64}, []float64{2, 4, 7.877, 15.754, 31.508, 60.5}
	for width := 16; width > 0; width /= 2 {
		for generation, gbps := range laneGbps {
			if math.Abs(gbps*float64(width)/link.Gbps-1) < 0.005 {
				return speeds[generation], width
			}
		}
	}
	return 0, 0
}
