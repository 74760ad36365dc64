package labfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// mistake is one thing wrong with a file, and where.
type mistake struct {
	line, column int
	text         string
}

// cursor is a place in the file. Reading through it collects mistakes instead
// of stopping at the first.
type cursor struct {
	node     *yaml.Node
	path     string
	mistakes *[]mistake
}

type fields map[string]func(cursor)

func (c cursor) fail(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if c.path != "" {
		text = c.path + ": " + text
	}
	*c.mistakes = append(*c.mistakes, mistake{c.node.Line, c.node.Column, text})
}

func (c cursor) at(node *yaml.Node, path string) cursor {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return cursor{node: node, path: path, mistakes: c.mistakes}
}

func (c cursor) isEmpty() bool { return c.node.Kind == yaml.ScalarNode && c.node.Tag == "!!null" }

// pair is an entry of a mapping.
type pair struct {
	name       string
	key, value cursor
}

// pairs lists a mapping in the file's order, with what it merges in by <<.
func (c cursor) pairs() []pair {
	if c.node.Kind != yaml.MappingNode {
		if !c.isEmpty() {
			c.fail("expected `key: value` entries here")
		}
		return nil
	}
	var own, merged []pair
	for entry := range slices.Chunk(c.node.Content, 2) {
		key := c.at(entry[0], c.path)
		name := strings.TrimSpace(key.node.Value)
		if key.node.Tag == "!!merge" {
			for _, source := range c.at(entry[1], c.path).oneOrMore() {
				merged = append(merged, source.pairs()...)
			}
		} else if earlier := find(own, name); earlier != nil {
			key.fail("%q is given twice, first on line %d; remove one", name, earlier.key.node.Line)
		} else {
			own = append(own, pair{name, key, c.at(entry[1], strings.TrimPrefix(c.path+"."+name, "."))})
		}
	}
	for _, entry := range merged {
		if find(own, entry.name) == nil {
			own = append(own, entry)
		}
	}
	return own
}

func find(pairs []pair, name string) *pair {
	if at := slices.IndexFunc(pairs, func(p pair) bool { return p.name == name }); at >= 0 {
		return &pairs[at]
	}
	return nil
}

// oneOrMore lists a sequence, taking anything else as a sequence of one.
func (c cursor) oneOrMore() []cursor {
	if c.node.Kind != yaml.SequenceNode {
		return []cursor{c}
	}
	items := make([]cursor, len(c.node.Content))
	for i, node := range c.node.Content {
		items[i] = c.at(node, fmt.Sprintf("%s[%d]", c.path, i))
	}
	return items
}

// read hands each entry of a mapping to its field. Keys that start with x- are
// the user's own, as a place for anchors.
func (c cursor) read(known fields) {
	for _, entry := range c.pairs() {
		if field := known[entry.name]; field != nil {
			field(entry.value)
		} else if !strings.HasPrefix(entry.name, "x-") {
			entry.key.fail("unknown key %q; %s", entry.name, suggest(entry.name, slices.Sorted(maps.Keys(known))))
		}
	}
}

func suggest(wrong string, known []string) string {
	if key, _, glued := strings.Cut(wrong, ":"); glued && slices.Contains(known, key) {
		return "put a space after the colon"
	}
	if len(known) == 0 {
		return "there are none"
	}
	distance := func(name string) int { return levenshtein.ComputeDistance(strings.ToLower(wrong), name) }
	nearest := slices.MinFunc(known, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) <= min(2, len(nearest)/2) || strings.HasPrefix(nearest, wrong) {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "choose from " + strings.Join(known, ", ")
}

// scalar makes a field from a function of the value's text. Taking the text as
// written keeps "4" a number, and a MAC of digits alone a MAC.
func scalar(use func(text string) error) func(cursor) {
	return func(c cursor) {
		switch {
		case c.node.Kind != yaml.ScalarNode:
			c.fail("expected a single value here")
		case c.isEmpty() || strings.TrimSpace(c.node.Value) == "":
			c.fail("the value is missing; give one, or remove the key")
		default:
			if err := use(strings.TrimSpace(c.node.Value)); err != nil {
				c.fail("%v", err)
			}
		}
	}
}

// into is scalar for a value that is parsed and stored.
func into[T any](target *T, parse func(string) (T, error)) func(cursor) {
	return scalar(func(text string) error {
		value, err := parse(text)
		if err == nil {
			*target = value
		}
		return err
	})
}

func (c cursor) isMapping() bool { return c.node.Kind == yaml.MappingNode }

func (c cursor) isList() bool { return c.node.Kind == yaml.SequenceNode }

// list parses one value or a list of them, leaving out those with a mistake.
func list[T any](c cursor, parse func(string) (T, error)) (values []T) {
	for _, item := range c.oneOrMore() {
		scalar(func(text string) error {
			value, err := parse(text)
			if err == nil {
				values = append(values, value)
			}
			return err
		})(item)
	}
	return values
}
