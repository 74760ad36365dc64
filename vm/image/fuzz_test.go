package image

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"testing"

	"hydra/internal/base/problem"
)

// smallQcow2 has clusters of 512 bytes: the header, two tables, and a boot sector.
func smallQcow2() []byte {
	disk := append(qcow2(32<<10), make([]byte, 1024)...)
	for offset, value := range map[int]uint32{4: 3, 20: 9, 36: 1, 44: 512, 96: 4, 100: 104, 516: 1024, 1028: 1536, 2044: 0x55aa} {
		binary.BigEndian.PutUint32(disk[offset:], value)
	}
	return disk
}

func TestBackingFilesAreFollowedButNotForEver(t *testing.T) {
	dir := t.TempDir()
	_ = os.WriteFile(filepath.Join(dir, "base"), smallQcow2(), 0o600)
	_ = os.WriteFile(filepath.Join(dir, "cut"), smallQcow2()[:512], 0o600)
	for backing, known := range map[string]bool{"base": true, "cut": false, "os.img": false} {
		overlay := smallQcow2()[:1024]
		clear(overlay[512:])
		binary.BigEndian.PutUint64(overlay[8:], 256)
		overlay[19] = byte(copy(overlay[256:], backing))
		if found, err := save(t, dir, overlay); err != nil || !found.Layered || found.BIOSOnly != known {
			t.Errorf("over %s: got %+v, %v", backing, found, err)
		}
	}
}

func FuzzFind(f *testing.F) {
	path := filepath.Join(f.TempDir(), "os.img")
	find := func(start []byte) (*Image, error) {
		// The zeros make room for a partition table.
		if err := os.WriteFile(path, append(start[:len(start):len(start)], make([]byte, 17<<10)...), 0o600); err != nil {
			return nil, err
		}
		return Find(path, path, nil)
	}
	if found, err := find(smallQcow2()); err != nil || !found.BIOSOnly {
		f.Fatalf("the seed's boot sector is not reached: %+v, %v", found, err)
	}
	f.Add(smallQcow2())
	for _, offset := range []int{20, 24, 36} {
		huge := smallQcow2()
		binary.BigEndian.PutUint32(huge[offset:], math.MaxUint32)
		f.Add(huge)
	}
	f.Add(append(append(make([]byte, 510), "\x55\xaaEFI PART"...), append(make([]byte, 504), espType...)...))
	f.Fuzz(func(t *testing.T, start []byte) {
		// A backing file's name could lead anywhere on this machine.
		if len(start) < 16 || bytes.HasPrefix(start, qcow2Magic) && binary.BigEndian.Uint64(start[8:]) != 0 {
			return
		}
		found, err := find(start)
		if err != nil {
			if !problem.IsInput(err) {
				t.Errorf("not reported as bad input: %v", err)
			}
		} else if found.BIOSOnly && found.UEFIOnly || found.Size == 0 || found.Size > math.MaxInt64 {
			t.Errorf("got %+v", found)
		}
	})
}
