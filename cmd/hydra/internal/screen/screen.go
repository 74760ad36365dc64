// Package screen knows what a stream can show, and fits prose to it.
package screen

import (
	"cmp"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// prose is the longest line that is easy to read.
const prose = 100

// IsTerminal takes a reader or a writer.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Width is a terminal's, or 0 for no limit: what a script reads must not depend
// on anyone's window.
func Width(stream any) int {
	file, ok := stream.(*os.File)
	if !ok {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

// ProseWidth is how long lines of prose may be, given a Width.
func ProseWidth(width int) int { return min(cmp.Or(width, prose), prose) }

// Flow joins words with spaces into lines of at most width characters. The first
// line starts with first, and the others with rest. A word is never broken.
func Flow(words []string, first, rest string, width int) string {
	var out strings.Builder
	line := first
	for i, word := range words {
		switch {
		case i == 0:
		case utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > width:
			out.WriteString(line + "\n")
			line = rest
		default:
			line += " "
		}
		line += word
	}
	return out.String() + strings.TrimRight(line, " ") + "\n"
}
