// Package pciconfig finds capabilities in PCI configuration space.
package pciconfig

import "encoding/binary"

// Extended returns the offset of an extended capability, or 0.
func Extended(config []byte, id uint16) int {
	const start, most = 0x100, 0x1000 / 4
	offset := start
	// A list with more entries than fit in the space is a loop.
	for steps := 0; offset >= start && offset+4 <= len(config) && steps < most; steps++ {
		if binary.LittleEndian.Uint16(config[offset:]) == id {
			return offset
		}
		offset = int(binary.LittleEndian.Uint16(config[offset+2:])>>4) &^ 3
	}
	return 0
}
