// Package columns lines up text.
package columns

import (
	"strings"
	"text/tabwriter"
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
