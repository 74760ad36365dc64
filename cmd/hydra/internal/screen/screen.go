// Package screen finds out what a stream can show, and fits text to it. Widths are in terminal columns: a
// wide character takes two, and an escape sequence takes none.
package screen

import (
	"cmp"
	"os"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// maxProseWidth is the longest line that is easy to read.
const maxProseWidth = 100

// IsTerminal says whether a reader or writer is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Width returns the width of the terminal that a stream is. For any other stream it returns 0, which means no
// limit, so that what a script reads does not depend on anyone's window.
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

// ProseWidth returns how long lines of prose may be, given a stream's Width.
func ProseWidth(width int) int { return min(cmp.Or(width, maxProseWidth), maxProseWidth) }

// Flow joins words with spaces into lines of at most width columns. The first line starts with first, and the
// others with rest.
//
// A word is never broken. That rules out ansi.Wordwrap, which breaks at every hyphen, as in --dry-run.
func Flow(words []string, first, rest string, width int) string {
	var out strings.Builder
	line := first
	for i, word := range words {
		switch {
		case i == 0:
		case ansi.StringWidth(line)+1+ansi.StringWidth(word) > width:
			out.WriteString(line + "\n")
			line = rest
		default:
			line += " "
		}
		line += word
	}
	return out.String() + strings.TrimRight(line, " ") + "\n"
}

// Pad adds spaces to the end of text until it is width columns wide.
func Pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

// Definition is an entry in a list of terms, such as a flag and what it does.
type Definition struct{ Term, Meaning string }

// Definitions renders an indented list of terms. Each meaning goes beside its term or, if that leaves it little
// room, below it.
func Definitions(list []Definition, width int) string {
	const indent, gap, leastRoom, below = "  ", 2, 30, "        "
	column := 0
	for _, entry := range list {
		column = max(column, ansi.StringWidth(indent+entry.Term)+gap)
	}
	var out strings.Builder
	for _, entry := range list {
		words := strings.Fields(entry.Meaning)
		if width-column < leastRoom {
			out.WriteString(indent + entry.Term + "\n" + Flow(words, below, below, width))
		} else {
			out.WriteString(Flow(words, Pad(indent+entry.Term, column), Pad("", column), width))
		}
	}
	return out.String()
}

// Reflow fills each paragraph of a text to the width. An indented paragraph is a list of Definitions, one on each
// line, with two spaces or more between a term and its meaning.
func Reflow(text string, width int) string {
	var paragraphs []string
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if !strings.HasPrefix(paragraph, " ") {
			paragraphs = append(paragraphs, Flow(strings.Fields(paragraph), "", "", width))
			continue
		}
		var list []Definition
		for line := range strings.Lines(paragraph) {
			term, meaning, _ := strings.Cut(strings.TrimSpace(line), "  ")
			list = append(list, Definition{Term: term, Meaning: meaning})
		}
		paragraphs = append(paragraphs, Definitions(list, width))
	}
	return strings.Join(paragraphs, "\n")
}
