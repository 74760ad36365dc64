// Package columns lays out tables. Widths are in terminal columns, as in package screen.
package columns

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"hydra/cmd/hydra/internal/screen"
)

// gap is the number of spaces between two columns.
const gap = 2

// Fit renders a table with as many columns as fit in width, or with all of them if width is 0. The cells that do
// not fit go below their row, each after its column's title, unless they are empty or "-". The header may be nil.
func Fit(header []string, rows [][]string, width int) string {
	all := rows
	if header != nil {
		all = append([][]string{header}, rows...)
	}
	kept := 1
	for _, row := range all {
		kept = max(kept, len(row))
	}
	tooWide := func(line string) bool { return width > 0 && ansi.StringWidth(line) > width }
	lines := align(all, kept)
	for kept > 1 && slices.ContainsFunc(lines, tooWide) {
		kept--
		lines = align(all, kept)
	}
	for i, row := range rows {
		if words := overflow(header, row, kept); len(words) > 0 {
			lines[len(all)-len(rows)+i] += screen.Flow(words, "    ", "    ", width)
		}
	}
	return strings.Join(lines, "")
}

var onOneLine = strings.NewReplacer("\n", " ", "\t", " ")

// align returns a line for each row, made of its first count cells. No line ends in a space. It does the work of
// text/tabwriter, which counts a wide character as one column.
func align(rows [][]string, count int) []string {
	table := make([][]string, len(rows))
	for i, row := range rows {
		for _, cell := range row[:min(count, len(row))] {
			table[i] = append(table[i], onOneLine.Replace(cell))
		}
	}
	for column := range count {
		padColumn(table, column)
	}
	var lines []string
	for _, row := range table {
		lines = append(lines, strings.TrimRight(strings.Join(row, ""), " ")+"\n")
	}
	return lines
}

// padColumn pads the cells of one column to the same width. A row's last cell is not padded and does not widen its
// column. The rows above such a row and those below it are aligned separately.
func padColumn(table [][]string, column int) {
	for start := 0; start < len(table); {
		end, width := start, 0
		for ; end < len(table) && column < len(table[end])-1; end++ {
			width = max(width, ansi.StringWidth(table[end][column]))
		}
		for _, row := range table[start:end] {
			row[column] = screen.Pad(row[column], width+gap)
		}
		start = end + 1
	}
}

// overflow returns the words of a row's cells from a column on, each cell after its title.
func overflow(header, row []string, from int) (words []string) {
	for column := from; column < len(row); column++ {
		cell := strings.Fields(row[column])
		if len(cell) == 0 || row[column] == "-" {
			continue
		}
		if column < len(header) && header[column] != "" {
			cell[0] = header[column] + ": " + cell[0]
		}
		if len(words) > 0 {
			words[len(words)-1] += ";"
		}
		words = append(words, cell...)
	}
	return words
}
