package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// OpHydra names the call that runs one of hydra's own commands.
const OpHydra = "hydra"

type outcome struct {
	Stdout   []byte `json:"stdout"`
	ExitCode int    `json:"exit_code"`
}

// emitter is an io.Writer that sends each write as an event.
type emitter func(event any)

func (e emitter) Write(text []byte) (int, error) {
	e(text)
	return len(text), nil
}

// RunHydra is the Handler of OpHydra. It sends what the command writes to stderr as events.
var RunHydra = Handle(func(ctx context.Context, args []string, emit func(any)) (outcome, error) {
	program, err := os.Executable()
	if err != nil {
		return outcome{}, err
	}
	var stdout bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, emitter(emit)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return outcome{stdout.Bytes(), exit.ExitCode()}, nil
	}
	return outcome{Stdout: stdout.Bytes()}, err
})

// Hydra runs one of hydra's commands on the agent's host, and returns its output and exit code.
func (a *Agent) Hydra(ctx context.Context, stderr io.Writer, args ...string) (stdout []byte, exitCode int, err error) {
	var result outcome
	err = a.Call(ctx, OpHydra, args, &result, func(event json.RawMessage) {
		var text []byte
		if json.Unmarshal(event, &text) == nil {
			_, _ = stderr.Write(text)
		}
	})
	return result.Stdout, result.ExitCode, err
}
