package image

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"

	"github.com/lima-vm/go-qcow2reader"
)

// espType is the GPT's C12A7328-F81F-11D2-BA4B-00A0C93EC93B, as it lies on disk.
var espType = []byte("\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b")

// findFirmware reads the partition table. What it cannot read rules nothing out.
func (i *Image) findFirmware() {
	const sector, bootCode, gptEntry = 512, 440, 128
	start := make([]byte, 34*sector)
	if !i.readStart(start) || binary.BigEndian.Uint16(start[sector-2:]) != 0x55aa {
		return
	}
	hasESP := slices.Contains([]byte{start[450], start[466], start[482], start[498]}, 0xef)
	if bytes.HasPrefix(start[sector:], []byte("EFI PART")) {
		for entry := range slices.Chunk(start[2*sector:], gptEntry) {
			hasESP = hasESP || bytes.HasPrefix(entry, espType)
		}
	}
	i.BIOSOnly = !hasESP
	i.UEFIOnly = hasESP && bytes.Equal(start[:bootCode], make([]byte, bootCode))
}

func (i *Image) readStart(into []byte) bool {
	file, err := os.Open(i.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	disk, err := qcow2reader.Open(file)
	if err != nil {
		return false
	}
	defer disk.Close()
	n, _ := disk.ReadAt(into, 0)
	return n == len(into)
}
