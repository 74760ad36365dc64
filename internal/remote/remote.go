// Package remote runs commands on this machine or, through the system's ssh, on another,
// where it can also start hydra itself and make calls to it.
package remote

import (
	"context"
	"errors"
	"os/exec"
	"syscall"
	"time"
)

const exitNotFound = 127

// Local runs a command on this machine, and returns its combined output and its exit code. The command is
// terminated if ctx ends.
func Local(ctx context.Context, command ...string) (output string, exitCode int, err error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return finish(ctx, cmd)
}

// finish runs cmd to its end. It gives exit codes as a shell does: 127 for a missing program, and 128 plus
// the number of a signal that killed it.
func finish(ctx context.Context, cmd *exec.Cmd) (string, int, error) {
	cmd.WaitDelay = 5 * time.Second
	output, err := cmd.CombinedOutput()
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case ctx.Err() != nil:
		return "", 0, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return err.Error(), exitNotFound, nil
	case exited && exit.ExitCode() < 0:
		return string(output), 128 + int(exit.Sys().(syscall.WaitStatus).Signal()), nil
	case exited:
		return string(output), exit.ExitCode(), nil
	case errors.Is(err, exec.ErrWaitDelay):
		return string(output), 0, nil
	}
	return string(output), 0, err
}
