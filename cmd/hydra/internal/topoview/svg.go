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

type swatch struct{ fill, line string }

func swatchOf(of role) swatch {
	switch of {
	case roleGPU:
		return swatch{"#dcf3dd", "#2e7d32"}
	case roleNIC, roleVF:
		return swatch{"#dcebfb", "#1565c0"}
	case roleNVSwitch:
		return swatch{"#eee3f7", "#7b3fa8"}
	case roleSwitch:
		return swatch{"#fff3d6", "#b07d12"}
	}
	return swatch{"#ffffff", "#64748b"}
}

func pathColour(path topology.Path) string {
	colours := map[topology.Path]string{
		topology.PIX: "#1b7f3b", topology.PXB: "#0b7a8f", topology.PHB: "#a36a00", topology.NODE: "#c2540a", topology.SYS: "#c62828",
	}
	return cmp.Or(colours[path], mutedInk)
}

const (
	ink      = "#1e293b"
	mutedInk = "#566376"
	wireInk  = "#94a3b8"
	warnInk  = "#c2540a"

	margin       = 24
	titleHeight  = 64
	legendHeight = 40
	panelGap     = 16
	slideShape   = 16.0 / 9
)

// canvas collects SVG elements. All text goes through its text method.
type canvas struct{ strings.Builder }

func (c *canvas) text(x, y, points int, colour, extra, content string) {
	if content != "" {
		const element = `<text x="%d" y="%d" font-size="%d" fill="%s"%s>%s</text>` + "\n"
		fmt.Fprintf(c, element, x, y, points, colour, extra, html.EscapeString(content))
	}
}

func (c *canvas) box(x, y, width, height, radius int, paint swatch) {
	const element = `<rect x="%d" y="%d" width="%d" height="%d" rx="%d" fill="%s" stroke="%s"/>` + "\n"
	fmt.Fprintf(c, element, x, y, width, height, radius, paint.fill, paint.line)
}

func (c *canvas) stroke(colour, path string) {
	fmt.Fprintf(c, `<path d="%s" fill="none" stroke="%s" stroke-width="1.5"/>`+"\n", path, colour)
}

const (
	bold     = ` font-weight="bold"`
	centred  = ` text-anchor="middle"`
	flushEnd = ` text-anchor="end"`
)

// SVG returns a picture with one panel for each NUMA node. It refers to no
// other file, font or script.
func (v *View) SVG() string {
	nearest := map[*topology.Device][]pair{}
	for _, pairs := range v.nearest() {
		nearest[pairs[0].gpu] = pairs
	}
	var panels []*panel
	for _, node := range v.outline(v.all) {
		panels = append(panels, newPanel(v, node, nearest))
	}
	grid, legend := bestGrid(panels), &canvas{}
	const narrowest = 640
	height := titleHeight + grid.height + legendHeight + 2*margin
	width := max(grid.width, drawLegend(legend, height-margin-8, nearest), narrowest) + 2*margin

	title := cmp.Or(shorten(v.host.Name, 60), "PCIe topology")
	c := &canvas{}
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, 'Liberation Sans', sans-serif">`+"\n<title>%s</title>\n", width, height, html.EscapeString(title))
	c.box(0, 0, width, height, 0, swatch{"#ffffff", "none"})
	c.text(margin, margin+20, 24, ink, bold, title)
	c.text(margin, margin+44, 15, mutedInk, "", strings.Join(v.summary(), "  ·  "))
	for i, p := range panels {
		at := grid.frames[i]
		fmt.Fprintf(c, `<g transform="translate(%d %d)">`+"\n", margin+at.x, margin+titleHeight+at.y)
		p.draw(c, at.width, at.height)
		c.WriteString("</g>\n")
	}
	c.WriteString(legend.String())
	c.WriteString("</svg>\n")
	return c.String()
}

type frame struct{ x, y, width, height int }

type grid struct {
	frames        []frame
	width, height int
}

// bestGrid lays the panels out in the number of columns that brings the picture nearest to 16:9.
func bestGrid(panels []*panel) grid {
	var best grid
	misfit := func(g grid) float64 {
		return math.Abs(math.Log(float64(g.width) / float64(g.height+titleHeight+legendHeight) / slideShape))
	}
	const mostColumns = 4
	for columns := 1; columns <= min(len(panels), mostColumns); columns++ {
		if candidate := newGrid(panels, columns); columns == 1 || misfit(candidate) < misfit(best) {
			best = candidate
		}
	}
	return best
}

func newGrid(panels []*panel, columns int) grid {
	widths := make([]int, columns)
	for i, p := range panels {
		widths[i%columns] = max(widths[i%columns], p.width)
	}
	var g grid
	y := 0
	for row := range slices.Chunk(panels, columns) {
		height := slices.MaxFunc(row, func(a, b *panel) int { return cmp.Compare(a.height, b.height) }).height
		x := 0
		for column := range row {
			g.frames = append(g.frames, frame{x, y, widths[column], height})
			g.width, g.height = max(g.width, x+widths[column]), y+height
			x += widths[column] + panelGap
		}
		y += height + panelGap
	}
	return g
}

// drawLegend explains the path classes that the picture has, and returns its width.
func drawLegend(c *canvas, y int, nearest map[*topology.Device][]pair) int {
	if len(nearest) == 0 {
		return 0
	}
	shown := map[topology.Path]bool{}
	for _, pairs := range nearest {
		shown[pairs[0].route.Path] = true
	}
	c.text(margin, y, 13, ink, bold, "Nearest NIC of each GPU")
	x := margin + 194
	for _, entry := range pathMeanings {
		if shown[entry.path] {
			drawBadge(c, x, y-4, entry.path)
			c.text(x+badgeWidth+6, y, 13, mutedInk, "", entry.meaning)
			x += badgeWidth + 24 + 6*len(entry.meaning)
		}
	}
	return x - margin
}

const badgeWidth = 44

func drawBadge(c *canvas, x, middle int, path topology.Path) {
	c.box(x, middle-10, badgeWidth, 20, 10, swatch{pathColour(path), "none"})
	c.text(x+badgeWidth/2, middle+4, 11, "#ffffff", bold+centred, cmp.Or(string(path), "?"))
}
