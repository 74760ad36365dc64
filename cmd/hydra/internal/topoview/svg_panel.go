package topoview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"hydra/topology"
)

// A panel is a tree from left to right. Bridges take the columns, and all
// devices line up after the last of them.
const (
	panelPadding  = 16
	headingHeight = 44
	rowHeight     = 44
	cardHeight    = 36
	bridgeWidth   = 102
	wireWidth     = 76
	cardWidth     = 230
	nearestWidth  = 176
)

// panel draws one NUMA node.
type panel struct {
	view    *View
	node    *item
	nearest map[*topology.Device][]pair

	bridgeColumns, rows int
	middles             map[*item]int
	deviceMiddles       map[*topology.Device]int
	width, height       int
}

func newPanel(v *View, node *item, nearest map[*topology.Device][]pair) *panel {
	p := &panel{view: v, node: node, nearest: nearest, middles: map[*item]int{}, deviceMiddles: map[*topology.Device]int{}}
	for _, child := range node.children {
		p.measure(child, 0)
	}
	p.width = p.cardsLeft() + cardWidth + panelPadding
	if slices.ContainsFunc(v.gpus, func(gpu *topology.Device) bool { return p.deviceMiddles[gpu] != 0 && nearest[gpu] != nil }) {
		p.width += nearestWidth
	}
	const headingWidth = 440
	p.width = max(p.width, headingWidth)
	p.height = headingHeight + p.rows*rowHeight + panelPadding/2
	return p
}

func isBridge(it *item) bool {
	return it.role == roleRootComplex || it.role == roleSwitch || it.role == rolePort
}

func columnLeft(column int) int { return panelPadding + column*(bridgeWidth+wireWidth) }

// cardsLeft returns the x coordinate of the devices' boxes. It leaves room for a link's label even where
// there is no bridge.
func (p *panel) cardsLeft() int { return max(columnLeft(p.bridgeColumns), panelPadding+wireWidth) }

// measure gives a vertical position to an item and to those below it.
func (p *panel) measure(it *item, column int) {
	if isBridge(it) {
		p.bridgeColumns = max(p.bridgeColumns, column+1)
	}
	if !isBridge(it) || len(it.children) == 0 {
		p.middles[it] = headingHeight + p.rows*rowHeight + cardHeight/2
		p.deviceMiddles[it.device] = p.middles[it]
		p.rows++
		return
	}
	for _, child := range it.children {
		p.measure(child, column+1)
	}
	p.middles[it] = (p.middles[it.children[0]] + p.middles[it.children[len(it.children)-1]]) / 2
}

func (p *panel) draw(c *canvas, width, height int) {
	c.box(0, 0, width, height, 10, swatch{"#f6f8fb", "#cbd5e1"})
	c.text(panelPadding, 27, 16, ink, bold, p.node.title)
	c.text(width-panelPadding, 27, 12, mutedInk, flushEnd, nodeDetails(p.node.node))
	for _, child := range p.node.children {
		if !isBridge(child) {
			p.drawWire(c, panelPadding, p.middles[child], child, 0)
		}
		p.drawItem(c, child, 0)
	}
}

func (p *panel) drawItem(c *canvas, it *item, column int) {
	if !isBridge(it) {
		p.drawCard(c, it)
		return
	}
	left, middle := columnLeft(column), p.middles[it]
	title, address := "root complex", strings.TrimPrefix(it.title, "root complex ")
	if it.device != nil {
		title, address = it.title, it.device.Address
	}
	c.box(left, middle-cardHeight/2, bridgeWidth, cardHeight, 5, swatchOf(it.role))
	c.text(left+bridgeWidth/2, middle-2, 12, ink, bold+centred, title)
	c.text(left+bridgeWidth/2, middle+12, 11, mutedInk, centred, address)
	for _, child := range it.children {
		p.drawWire(c, left+bridgeWidth, middle, child, column+1)
		p.drawItem(c, child, column+1)
	}
}

// drawWire joins a point to an item, and writes the link's size on the wire.
func (p *panel) drawWire(c *canvas, fromX, fromY int, to *item, column int) {
	left, middle := p.cardsLeft(), p.middles[to]
	if isBridge(to) {
		left = columnLeft(column)
	}
	const stub = 10
	c.stroke(wireInk, fmt.Sprintf("M%d %dh%dV%dH%d", fromX, fromY, stub, middle, left))
	d := to.device
	if d == nil {
		return
	}
	colour := mutedInk
	if isDowngraded(d) {
		colour = warnInk
		c.text(left-5, middle+13, 9, colour, flushEnd, "of "+speedAndWidth(d.MaxLink))
	}
	c.text(left-5, middle-5, 11, colour, flushEnd, speedAndWidth(cmp.Or(d.Link, d.MaxLink)))
}

func (p *panel) drawCard(c *canvas, it *item) {
	left, middle := p.cardsLeft(), p.middles[it]
	c.box(left, middle-cardHeight/2, cardWidth, cardHeight, 5, swatchOf(it.role))
	d := it.device
	if d == nil {
		c.text(left+8, middle+5, 13, ink, bold, it.title)
		return
	}
	c.text(left+8, middle-3, 13, ink, bold, shorten(join("  ", it.title, interfaceName(d)), 18))
	c.text(left+cardWidth-8, middle-3, 11, mutedInk, flushEnd, d.Address)
	var extras []string
	if len(d.RDMA) > 0 && !d.RDMA[0].Software && len(d.RDMA[0].Ports) > 0 && d.RDMA[0].Ports[0].Gbps != nil {
		extras = append(extras, rate(*d.RDMA[0].Ports[0].Gbps))
	}
	if d.SRIOV != nil && len(d.SRIOV.VFs) > 0 {
		extras = append(extras, count(len(d.SRIOV.VFs), "VF", "VFs"))
	}
	const lineLength = 36
	extra := strings.Join(extras, " · ")
	c.text(left+8, middle+12, 11, ink, "", join(" · ", shorten(model(d), max(lineLength-len(extra), 8)), extra))
	if pairs := p.nearest[d]; pairs != nil {
		p.drawNearest(c, pairs)
	}
}

// drawNearest names a GPU's nearest NICs, and joins it to those under its own switches.
func (p *panel) drawNearest(c *canvas, pairs []pair) {
	right, from, path := p.cardsLeft()+cardWidth, p.deviceMiddles[pairs[0].gpu], pairs[0].route.Path
	const reach, mostNICs = 26, 2
	for _, near := range pairs[:min(len(pairs), mostNICs)] {
		if to := p.deviceMiddles[near.nic]; to != 0 && path.Distance() <= topology.PHB.Distance() {
			c.stroke(pathColour(path), fmt.Sprintf("M%d %dC%d %[2]d %[3]d %[4]d %[1]d %[4]d", right, from, right+reach, to))
		}
	}
	drawBadge(c, right+reach, from, path)
	c.text(right+reach+badgeWidth+6, from+4, 12, pathColour(path), bold, p.view.nicsOf(pairs, mostNICs, p.view.label))
}
