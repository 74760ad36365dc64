// Package plain makes plain text of what comes from files and other machines.
package plain

import (
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Decode returns UTF-8 or UTF-16 as UTF-8, without byte order marks. It knows
// UTF-16 by its mark or, without one, by the zero byte of an ASCII first character.
func Decode(data []byte) string {
	text := string(data)
	if order := orderOf(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	return strings.TrimLeft(text, "\ufeff")
}

func orderOf(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// Line drops what could steer a terminal, and line ends and tabs with it.
func Line(text string) string { return keep(text, "") }

// Lines is Line, but keeps newlines and tabs.
func Lines(text string) string { return keep(text, "\n\t") }

func keep(text, controls string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) && !strings.ContainsRune(controls, r) {
			return -1
		}
		return r
	}, text)
}
