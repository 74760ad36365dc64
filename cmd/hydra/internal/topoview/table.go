package topoview

import (
	"strings"
	"unicode/utf8"

	"github.com/fatih/color"

	"hydra/cmd/hydra/internal/screen"
	"hydra/topology"
)

// span is text of one colour; zero is the terminal's own.
type span struct {
	text  string
	paint color.Attribute
}

type cell []span

func plain(text string) cell { return cell{{text: text}} }

func painted(text string, paint color.Attribute) cell { return cell{{text, paint}} }

func (c cell) width() int {
	width := 0
	for _, s := range c {
		width += utf8.RuneCountInString(s.text)
	}
	return width
}

func (c cell) text() string { return strings.Join(each(c, func(s span) string { return s.text }), "") }

var pathPaints = map[topology.Path]color.Attribute{
	topology.PIX: color.FgGreen, topology.PXB: color.FgCyan,
	topology.PHB: color.FgYellow, topology.NODE: color.FgYellow, topology.SYS: color.FgRed,
}

// page is text for a terminal. text/tabwriter would count colour codes as width.
type page struct {
	strings.Builder
	coloured bool
	// width is 0 for any.
	width int
}

func (p *page) line(spans ...span) { p.table([][]cell{{spans}}) }

// flow makes rows of one cell from text, each after indent.
func (p *page) flow(indent, text string, paint color.Attribute) (rows [][]cell) {
	if p.width > 0 {
		text = screen.Flow(strings.Fields(text), "", "", p.width-utf8.RuneCountInString(indent))
	}
	for line := range strings.Lines(text) {
		rows = append(rows, []cell{{{indent, color.Faint}, {strings.TrimSuffix(line, "\n"), paint}}})
	}
	return rows
}

// fit writes the table that has the most columns and is not too wide.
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

// table aligns columns, leaving out the empty ones. A row of one cell is a
// heading, and widens nothing.
func (p *page) table(rows [][]cell) {
	widths := widthsOf(rows)
	for _, row := range rows {
		padding := 0
		for column, c := range row {
			if c.width() > 0 {
				p.WriteString(strings.Repeat(" ", padding))
				p.write(c)
				padding = -c.width()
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
