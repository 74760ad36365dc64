package image

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"testing"

	"hydra/internal/problem"
)

// smallQcow2 has clusters of 512 bytes: the header, two tables, and a boot sector.
func smallQcow2() []byte {
	disk := append(qcow2(32<<10), make([]byte, 1024)...)
	for offset, value := range map[int]uint32{4: 3, 20: 9, 36: 1, 44: 512, 96: 4, 100: 104, 516: 1024, 1028: 1536, 2044: 0x55aa} {
		binary.BigEndian.PutUint32(disk[offset:], value)
	}
	return disk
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
	f.Add(append(append(make([]byte, 510), "\x55\xaaEFI PART"...), append(make([]byte, 504), espType...)...))
	f.Fuzz(func(t *testing.T, start []byte) {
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
