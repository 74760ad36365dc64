package labs

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"strings"
	"testing"

	"hydra/internal/host/capture"
	"hydra/internal/remote"
)

// callSnapshot makes one call of Serve with a version of the protocol, and returns the snapshot or the failure.
func callSnapshot(t *testing.T, version int) (snapshot []byte, failure string) {
	t.Helper()
	requests, caller := io.Pipe()
	replies, server := io.Pipe()
	defer caller.Close()
	go func() { server.CloseWithError(Serve(t.Context(), requests, server)) }()
	go func() {
		_ = json.NewEncoder(caller).Encode(map[string]any{"version": version, "op": remote.OpSnapshot, "body": struct{}{}})
	}()
	// The first frame follows a line that says that the agent has started.
	for lines := bufio.NewReader(replies); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			t.Fatal(err)
		}
		var reply struct {
			Body    []byte
			Failure struct{ Cause string }
		}
		if json.Unmarshal(line, &reply) == nil {
			return reply.Body, reply.Failure.Cause
		}
	}
}

func TestTheAgentTakesASnapshotItself(t *testing.T) {
	// This keeps the test away from a libvirt that the machine may have.
	t.Setenv("LIBVIRT_DEFAULT_URI", "qemu:///system?socket="+t.TempDir()+"/absent")
	snapshot, failure := callSnapshot(t, 1)
	if opened, err := capture.Open("-", bytes.NewReader(snapshot)); failure != "" || err != nil || opened.Facts == nil {
		t.Errorf("got %q, %v", failure, err)
	}
	if _, failure := callSnapshot(t, 2); !strings.Contains(failure, "protocol version 2") {
		t.Errorf("a newer caller got %q", failure)
	}
}

func TestErrorsAreSplitByHost(t *testing.T) {
	ofA, ofB, ofLab := errors.New("no VFs"), errors.New("no route"), errors.New("fabrics differ")
	got := errorsByHost(errors.Join(errors.Join(&HostError{"a", ofA}, &HostError{"b", ofB}), ofLab))
	if want := map[string]error{"a": ofA, "b": ofB, "": ofLab}; !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
