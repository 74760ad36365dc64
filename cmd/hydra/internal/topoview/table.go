package topoview

import (
	"strings"

	"github.com/fatih/color"

	"hydra/cmd/hydra/internal/screen"
	"hydra/topology"
)

// span is a piece of text in one colour. A zero paint is the terminal's own colour.
type span struct {
	text  string
	paint color.Attribute
}

// cell is the content of one column in one row of a table.
type cell []span

func plain(text string) cell { return cell{{text: text}} }

func painted(text string, paint color.Attribute) cell { return cell{{text, paint}} }

func (c cell) width() int {
	width := 0
	for _, s := range c {
		width += displayWidth(s.text)
	}
	return width
}

func (c cell) text() string { return strings.Join(each(c, func(s span) string { return s.text }), "") }

var pathPaints = map[topology.Path]color.Attribute{
	topology.PIX: color.FgGreen, topology.PXB: color.FgCyan,
	topology.PHB: color.FgYellow, topology.NODE: color.FgYellow, topology.SYS: color.FgRed,
}

// page collects text for a terminal, and aligns its tables. text/tabwriter is not used, because it counts
// colour codes as width.
type page struct {
	strings.Builder
	coloured bool
	// width is the number of terminal columns, or 0 for no limit.
	width int
}

func (p *page) line(spans ...span) { p.table([][]cell{{spans}}) }

// flow wraps text to the page's width, and returns each line as a row of one cell that starts with indent.
func (p *page) flow(indent, text string, paint color.Attribute) (rows [][]cell) {
	if p.width > 0 {
		text = screen.Flow(strings.Fields(text), "", "", p.width-displayWidth(indent))
	}
	for line := range strings.Lines(text) {
		rows = append(rows, []cell{{{indent, color.Faint}, {strings.TrimSuffix(line, "\n"), paint}}})
	}
	return rows
}

// fit writes a table with as many columns as fit the page, up to columns. rowsWith lays out the rows for a
// number of columns.
func (p *page) fit(columns int, rowsWith func(columns int) [][]cell) {
	rows := rowsWith(columns)
	for columns > 1 && p.tooWide(rows) {
		columns--
		rows = rowsWith(columns)
	}
	p.table(rows)
}

func (p *page) tooWide(rows [][]cell) bool {
	total := -gutter
	for _, width := range widthsOf(rows) {
		if width > 0 {
			total += width + gutter
		}
	}
	return p.width > 0 && total > p.width
}

const gutter = 2

func widthsOf(rows [][]cell) (widths []int) {
	for _, row := range rows {
		widths = append(widths, make([]int, max(len(row)-len(widths), 0))...)
		for column, c := range row {
			if len(row) > 1 {
				widths[column] = max(widths[column], c.width())
			}
		}
	}
	return widths
}

// table writes rows with their columns aligned, and leaves out empty columns. A row of one cell is a
// heading, which does not widen the first column.
func (p *page) table(rows [][]cell) {
	widths := widthsOf(rows)
	for _, row := range rows {
		padding := 0
		for column, c := range row {
			if width := c.width(); width > 0 {
				p.WriteString(strings.Repeat(" ", padding))
				p.write(c)
				padding = -width
			}
			if widths[column] > 0 {
				padding += widths[column] + gutter
			}
		}
		p.WriteByte('\n')
	}
}

func (p *page) write(c cell) {
	for _, s := range c {
		if !p.coloured || s.paint == 0 || s.text == "" {
			p.WriteString(s.text)
			continue
		}
		brush := color.New(s.paint)
		brush.EnableColor()
		p.WriteString(brush.Sprint(s.text))
	}
}
