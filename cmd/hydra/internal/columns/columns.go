// Package columns lines up text.
package columns

import (
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"hydra/cmd/hydra/internal/screen"
)

// Align takes lines whose cells are separated by tabs. No line ends in a space.
func Align(text string) string {
	var padded, out strings.Builder
	table := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	_, _ = table.Write([]byte(text)) // a Builder cannot fail
	table.Flush()
	for line := range strings.Lines(padded.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}

// Fit aligns as many columns as fit in width, 0 for any. A row's other cells go
// below it, each after its title. header may be nil; a cell that is "-" is empty.
func Fit(header []string, rows [][]string, width int) string {
	all := rows
	if header != nil {
		all = append([][]string{header}, rows...)
	}
	kept := 1
	for _, row := range all {
		kept = max(kept, len(row))
	}
	lines := alignFirst(all, kept)
	for kept > 1 && width > 0 && slices.ContainsFunc(lines, func(line string) bool { return utf8.RuneCountInString(line)-1 > width }) {
		kept--
		lines = alignFirst(all, kept)
	}
	for i, row := range rows {
		if words := overflow(header, row, kept); len(words) > 0 {
			lines[len(all)-len(rows)+i] += screen.Flow(words, "    ", "    ", width)
		}
	}
	return strings.Join(lines, "")
}

func alignFirst(rows [][]string, count int) []string {
	var text strings.Builder
	for _, row := range rows {
		text.WriteString(strings.ReplaceAll(strings.Join(row[:min(count, len(row))], "\t"), "\n", " ") + "\n")
	}
	return slices.Collect(strings.Lines(Align(text.String())))
}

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
