package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"slices"

	disks "github.com/lima-vm/go-qcow2reader/image"
	qcow2disks "github.com/lima-vm/go-qcow2reader/image/qcow2"
	"github.com/lima-vm/go-qcow2reader/image/raw"
)

// espType is the GPT type of an EFI system partition, C12A7328-F81F-11D2-BA4B-00A0C93EC93B, in its on-disk
// byte order.
var espType = []byte("\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b")

// findFirmware sets BIOSOnly and UEFIOnly from the partition table. Both stay false if it cannot be read.
func (i *Image) findFirmware() {
	const sector, bootCode, gptEntry = 512, 440, 128
	start := make([]byte, 34*sector)
	if !i.readStart(start) || binary.BigEndian.Uint16(start[sector-2:]) != 0x55aa {
		return
	}
	// These are the type bytes of the MBR's four partitions.
	hasESP := slices.Contains([]byte{start[450], start[466], start[482], start[498]}, 0xef)
	if bytes.HasPrefix(start[sector:], []byte("EFI PART")) {
		for entry := range slices.Chunk(start[2*sector:], gptEntry) {
			hasESP = hasESP || bytes.HasPrefix(entry, espType)
		}
	}
	i.BIOSOnly = !hasESP
	i.UEFIOnly = hasESP && bytes.Equal(start[:bootCode], make([]byte, bootCode))
}

// readStart fills into with the first bytes of the disk as a guest sees it, and says whether it could.
func (i *Image) readStart(into []byte) bool {
	file, err := os.Open(i.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	// The reader of qcow2 panics on some damaged tables.
	defer func() { _ = recover() }()
	disk, err := openDisk(file, disks.Type(i.Format), maxBackingDepth)
	if err != nil {
		return false
	}
	defer disk.Close()
	n, _ := disk.ReadAt(into, 0)
	return n == len(into)
}

var qcow2Magic = []byte("QFI\xfb")

// hasValidHeader says whether a qcow2 header is within QEMU's limits. It must be checked first, because
// go-qcow2reader allocates whatever the header asks for.
func hasValidHeader(head []byte) bool {
	clusterBits, size, tables := binary.BigEndian.Uint32(head[20:]), binary.BigEndian.Uint64(head[24:]), binary.BigEndian.Uint32(head[36:])
	return size > 0 && size <= math.MaxInt64 && clusterBits <= 21 && tables <= 4<<20
}

// maxBackingDepth limits a chain of backing files, which may be a loop.
const maxBackingDepth = 16

// openDisk opens a raw or qcow2 disk, following at most layers files. It returns a disk even with an error,
// because go-qcow2reader closes the disk of a backing file that failed to open.
func openDisk(file io.ReaderAt, format disks.Type, layers int) (disks.Image, error) {
	asRaw, head := &raw.Raw{ReaderAt: file}, make([]byte, 512)
	_, err := file.ReadAt(head, 0)
	isQcow2 := bytes.HasPrefix(head, qcow2Magic)
	if format == raw.Type || format == "" && !isQcow2 {
		return asRaw, err
	}
	if isQcow2 && layers > 0 && hasValidHeader(head) {
		disk, err := qcow2disks.Open(file, func(below io.ReaderAt, format disks.Type) (disks.Image, error) {
			return openDisk(below, format, layers-1)
		})
		if err == nil {
			return disk, nil
		}
	}
	return asRaw, errors.New("neither raw nor a sound qcow2")
}
