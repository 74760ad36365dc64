package policy

import (
	"encoding/binary"
	"fmt"
	"iter"
	"net"
	"regexp"
	"strings"
)

// Range is a run of MACs or GUIDs. The zero Range has none.
type Range struct {
	First, Last string
}

// ParseMACRange reads FIRST..LAST, FIRST-LAST, or FIRST alone for all that follow.
func ParseMACRange(text string) (Range, error) { return parseRange(text, ParseMAC) }

// ParseGUIDRange is ParseMACRange for GUIDs.
func ParseGUIDRange(text string) (Range, error) { return parseRange(text, ParseGUID) }

var rangeSeparator = regexp.MustCompile(`\.\.|-|,`)

func parseRange(text string, parse func(string) (string, error)) (Range, error) {
	first, whole := parse(text)
	if whole == nil {
		// The first byte holds the multicast bit, so counting never carries into it.
		last := first[:2] + strings.Repeat(":ff", len(first)/3)
		if _, err := parse(last); err != nil { // a GUID of all ones means none
			last = strings.TrimSuffix(last, "f") + "e"
		}
		return Range{first, last}, nil
	}
	// A dash may also be part of an address, so try each.
	for _, at := range rangeSeparator.FindAllStringIndex(text, -1) {
		first, firstErr := parse(text[:at[0]])
		last, lastErr := parse(text[at[1]:])
		switch {
		case firstErr != nil || lastErr != nil:
		case last < first || last[:2] != first[:2]:
			return Range{}, fmt.Errorf("%s to %s is not a range; the last must follow the first, with the same first byte", first, last)
		default:
			return Range{first, last}, nil
		}
	}
	return Range{}, fmt.Errorf("%w; a range is FIRST..LAST, or FIRST alone", whole)
}

// String writes the range as it is typed.
func (r Range) String() string { return r.First + ".." + r.Last }

// All yields the addresses in order.
func (r Range) All() iter.Seq[string] {
	return func(yield func(string) bool) {
		first, err := net.ParseMAC(r.First)
		if err != nil {
			return
		}
		number := binary.BigEndian.Uint64(append(make([]byte, 8-len(first)), first...))
		for ; ; number++ {
			address := net.HardwareAddr(binary.BigEndian.AppendUint64(nil, number)[8-len(first):]).String()
			if !yield(address) || address >= r.Last {
				return
			}
		}
	}
}

// Contains says whether a MAC or GUID, written as hydra writes them, is in the range.
func (r Range) Contains(address string) bool {
	return len(address) == len(r.First) && address != "" && r.First <= address && address <= r.Last
}
