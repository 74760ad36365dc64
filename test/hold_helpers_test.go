//go:build rig

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"hydra/test/internal/testhost"
)

var holdatProgram = sync.OnceValues(func() ([]byte, error) {
	path := filepath.Join(os.TempDir(), fmt.Sprint("holdat-", os.Getpid()))
	defer os.Remove(path)
	build := exec.Command("go", "build", "-ldflags=-s", "-o", path, "./internal/holdat")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	return os.ReadFile(path)
})

// withHoldat installs the program that holdAt calls.
func withHoldat(t *testing.T, h *testhost.Host) {
	t.Helper()
	if h.Try(t, "command -v holdat").ExitCode == 0 {
		return
	}
	program, err := holdatProgram()
	if err != nil {
		t.Fatal(err)
	}
	if result := h.Command(t, string(program), "install", "/dev/stdin", "/usr/local/bin/holdat"); result.ExitCode != 0 {
		t.Fatal(result)
	}
}

// holdAt returns a command line that holds hydra at a point while a script runs.
// internal/holdat lists the points.
func holdAt(point any, script, command string) string {
	return fmt.Sprintf("holdat %v %s %s", point, shellescape.Quote(script), command)
}

// Scripts for holdAt.
const (
	kill  = "kill -KILL $held"
	ctrlC = "kill -INT $held"
)

// killed is the exit status of a command that met SIGKILL.
const killed = 128 + 9
