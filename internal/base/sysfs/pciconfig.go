package sysfs

import "encoding/binary"

// ExtendedCapability returns the offset of a capability in PCIe configuration space, or 0.
func ExtendedCapability(config []byte, id uint16) int {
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
