package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"hydra/internal/base/problem"
)

// The reserve holds room on the disk, so that a full one cannot keep hydra from
// undoing its changes.
const (
	reserveName  = "reserve"
	reserveBytes = 4 << 20
)

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (j *Journal) explain(err error) error {
	if isFull(err) {
		return problem.New("the disk that holds "+j.dir+" is full, so hydra cannot record its changes", "free some space there")
	} else if err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	return nil
}

// reserve writes the reserve. It is called before any new change.
func (j *Journal) reserve() error {
	if info, err := os.Stat(filepath.Join(j.dir, reserveName)); err == nil && info.Size() == reserveBytes {
		return nil
	}
	return j.explain(j.writeFile(reserveName, incompressible()))
}

// incompressible returns random bytes, which take their room even on a file system that compresses.
func incompressible() []byte {
	filler := make([]byte, reserveBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler)
	return filler
}

func (j *Journal) save(text []byte) error {
	if err := os.Remove(filepath.Join(j.dir, copyName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return j.explain(err)
	}
	j.saved = nil
	err := j.writeFile(fileName, text)
	if isFull(err) && os.Remove(filepath.Join(j.dir, reserveName)) == nil {
		_ = SyncDir(j.dir) // some file systems free the blocks only then
		err = j.writeFile(fileName, text)
	}
	if err == nil {
		err = SyncDir(j.dir)
	}
	if err == nil {
		j.saved = text
	}
	return j.explain(err)
}

func (j *Journal) writeFile(name string, text []byte) error {
	return renameio.WriteFile(filepath.Join(j.dir, name), text, 0o600, renameio.WithTempDir(j.dir))
}

// removeTemporaries takes away what a run that was killed in mid-write left.
func removeTemporaries(dir string) {
	for _, pattern := range []string{".journal.*[0-9]", "." + reserveName + "*[0-9]", "*/.*.json*[0-9]"} {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, path := range paths {
			os.Remove(path)
		}
	}
}

// SyncDir makes a rename or removal in a folder survive a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
