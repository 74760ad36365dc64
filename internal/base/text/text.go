// Package text reads text as people save and type it, and makes text from
// elsewhere safe to print.
package text

import (
	"fmt"
	"strings"
	"unicode"
)

// Line removes the characters that could steer a terminal, tabs and line ends included.
func Line(s string) string { return keepGraphic(s, "") }

// Lines is like Line, but keeps newlines and tabs.
func Lines(s string) string { return keepGraphic(s, "\n\t") }

func keepGraphic(s, controls string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) && !strings.ContainsRune(controls, r) {
			return -1
		}
		return r
	}, s)
}

// Count writes a number with its noun, such as "1 step" or "2 steps".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
