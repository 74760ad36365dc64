package topoview

import (
	"fmt"
	"strings"

	"hydra/topology"
)

// Dot returns the tree for Graphviz, with a dashed edge to each nearest NIC.
func (v *View) Dot() string {
	d := &dotWriter{View: v, ids: map[*topology.Device]string{}}
	d.WriteString("graph topology {\n  rankdir=LR;\n  fontname=\"Helvetica\";\n")
	d.WriteString("  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\", fontsize=11];\n")
	d.WriteString("  edge [fontname=\"Helvetica\", fontsize=9];\n")
	for i, node := range v.outline(v.all) {
		fmt.Fprintf(d, "  subgraph cluster_%d {\n    label=%s;\n", i, dotLabel(node.title, nodeDetails(node.node)))
		for _, child := range node.children {
			d.writeItem(child)
		}
		d.WriteString("  }\n")
	}
	for _, pairs := range v.nearest() {
		for _, p := range pairs {
			fmt.Fprintf(d, "  %s -- %s [style=dashed, constraint=false, color=%q, tooltip=%q];\n",
				d.ids[p.gpu], d.ids[p.nic], pathColour(p.route.Path), pathText(p.route.Path))
		}
	}
	d.WriteString("}\n")
	return d.String()
}

type dotWriter struct {
	*View
	strings.Builder
	ids     map[*topology.Device]string
	written int
}

// writeItem writes an item and those below it, and returns its node ID.
func (d *dotWriter) writeItem(it *item) string {
	id := fmt.Sprint("n", d.written)
	d.written++
	label := dotLabel(it.title)
	if device := it.device; device != nil {
		d.ids[device] = id
		label = dotLabel(join(" ", it.title, interfaceName(device)), device.Address, shorten(model(device), longestModel))
	}
	fmt.Fprintf(d, "    %s [label=%s, fillcolor=%q, color=%q];\n", id, label, swatchOf(it.role).fill, swatchOf(it.role).line)
	for _, child := range it.children {
		link := ""
		if child.device != nil {
			link = linkText(child.device)
		}
		childID := d.writeItem(child)
		fmt.Fprintf(d, "    %s -- %s [label=%s];\n", id, childID, dotLabel(link))
	}
	return id
}

// dotEscaper escapes a label. That includes &, since Graphviz expands entities in any label.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

func dotLabel(lines ...string) string {
	return `"` + join(`\n`, each(lines, dotEscaper.Replace)...) + `"`
}
