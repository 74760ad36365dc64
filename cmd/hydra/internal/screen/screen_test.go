package screen

import (
	"strings"
	"testing"
)

func TestFlowCountsTerminalColumns(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"narrow characters take one", "äö üß éè", "äö üß éè\n"},
		{"wide characters take two", "東京 大阪", "東京\n大阪\n"},
		{"escapes take none", "\x1b[31mred\x1b[0m text", "\x1b[31mred\x1b[0m text\n"},
		{"a word is not broken at a hyphen", "a --dry-run", "a\n--dry-run\n"},
	} {
		if got := Flow(strings.Fields(c.text), "", "", 8); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestMeaningsLineUpBesideTheirTermsOrGoBelow(t *testing.T) {
	const text = "Sites:\n\n  東京  east\n  Bonn  west"
	for width, want := range map[int]string{
		38: "Sites:\n\n  東京  east\n  Bonn  west\n",
		37: "Sites:\n\n  東京\n        east\n  Bonn\n        west\n",
	} {
		if got := Reflow(text, width); got != want {
			t.Errorf("in %d columns:\n%s", width, got)
		}
	}
}
