package topoview

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"hydra/topology"
)

const unknown = "unknown"

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

// displayWidth returns the number of terminal columns that printable text takes.
func displayWidth(text string) int {
	// Most text is ASCII, for which ansi's search for grapheme clusters would only cost time.
	if utf8.RuneCountInString(text) == len(text) {
		return len(text)
	}
	return ansi.StringWidth(text)
}

// shorten cuts text to at most limit columns, and marks the cut with an ellipsis.
func shorten(text string, limit int) string {
	if displayWidth(text) > limit {
		return strings.TrimSpace(ansi.Truncate(text, limit-1, "")) + "…"
	}
	return text
}

func pathText(path topology.Path) string { return cmp.Or(string(path), unknown) }

func rate(gbps float64) string {
	if gbps >= 10 {
		gbps = math.Round(gbps)
	}
	return strconv.FormatFloat(math.Round(gbps*10)/10, 'f', -1, 64) + " Gb/s"
}

func size(bytes uint64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	value, unit := float64(bytes), 0
	for ; value >= 1024 && unit < len(units)-1; unit++ {
		value /= 1024
	}
	if value >= 10 {
		value = math.Round(value)
	}
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) + " " + units[unit]
}

// ranges writes ascending numbers as 0-3,8.
func ranges(numbers []int) string {
	var spans []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		span := strconv.Itoa(numbers[first])
		if last > first {
			span += "-" + strconv.Itoa(numbers[last])
		}
		spans, first = append(spans, span), last+1
	}
	return strings.Join(spans, ",")
}

// generations holds the speeds of PCIe 1 and up, in GT/s.
var generations = []float64{2.5, 5, 8, 16, 32, 64, 128}

func speedAndWidth(link *topology.Link) string {
	switch {
	case link == nil:
		return ""
	case link.Speed == nil || link.Width == nil:
		return rate(link.Gbps)
	case slices.Contains(generations, *link.Speed):
		return fmt.Sprintf("Gen%d x%d", slices.Index(generations, *link.Speed)+1, *link.Width)
	}
	return fmt.Sprintf("%g GT/s x%d", *link.Speed, *link.Width)
}

func isDowngraded(d *topology.Device) bool {
	return d.Link != nil && d.MaxLink != nil && d.Link.Gbps < d.MaxLink.Gbps
}

func linkText(d *topology.Device) string {
	if isDowngraded(d) {
		return speedAndWidth(d.Link) + " (max " + speedAndWidth(d.MaxLink) + ")"
	}
	return speedAndWidth(cmp.Or(d.Link, d.MaxLink))
}

func ceilingText(route topology.Route) string {
	now, most := route.Narrowest, route.NarrowestMax
	switch {
	case now == nil && most == nil:
		return unknown
	case now == nil:
		return "max " + rate(most.Link.Gbps)
	case most != nil && most.Link.Gbps > now.Link.Gbps:
		return rate(now.Link.Gbps) + " (max " + rate(most.Link.Gbps) + ")"
	}
	return rate(now.Link.Gbps)
}

var productInBrackets = regexp.MustCompile(`\[([^\]]+)\]$`)

// model returns a device's name for display. It prefers the product to the chip where pci.ids has both, as
// in "GA100 [A100 SXM4 40GB]".
func model(d *topology.Device) string {
	match := productInBrackets.FindStringSubmatch(d.Name)
	if match != nil && (d.Kind == topology.KindGPU || strings.HasPrefix(match[1], "ConnectX")) {
		return match[1]
	}
	if d.Name == "" && d.VendorID != 0 && d.DeviceID != 0 {
		return fmt.Sprintf("%04x:%04x", d.VendorID, d.DeviceID)
	}
	return d.Name
}

// interfaceName returns the name that people know a NIC by: its hardware RDMA devices, or else its first
// netdev.
func interfaceName(nic *topology.Device) string {
	var names []string
	for _, rdma := range nic.RDMA {
		if !rdma.Software {
			names = append(names, rdma.Name)
		}
	}
	if len(names) == 0 && len(nic.Netdevs) > 0 {
		return nic.Netdevs[0]
	}
	return strings.Join(names, "+")
}

func rdmaText(rdma *topology.RDMADevice) string {
	var ports []string
	for _, port := range rdma.Ports {
		layer := map[string]string{"InfiniBand": "IB", "Ethernet": "Eth"}[port.LinkLayer]
		speed := ""
		if port.Gbps != nil && !rdma.Software && port.State != "DOWN" {
			speed = rate(*port.Gbps)
		}
		ports = append(ports, join(" ", layer, speed, strings.ToLower(port.State)))
	}
	if rdma.Software {
		ports = slices.Insert(ports, 0, "software")
	}
	if details := join(", ", ports...); details != "" {
		return rdma.Name + " (" + details + ")"
	}
	return rdma.Name
}

// redirects says whether a port's ACS sends peer traffic up to the root complex.
func redirects(d *topology.Device) bool {
	return d != nil && d.ACS != nil && d.ACS.Enabled&(topology.ACSRequestRedirect|topology.ACSCompletionRedirect) != 0
}
