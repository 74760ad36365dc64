// Package remote runs commands on this machine or, through the system's ssh, on another.
package remote

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"hydra/internal/problem"
)

// Supervisor is a script that ends its command when its own input closes, which
// sshd does not. It first prints Started.
const Supervisor = `exec 3<&0
printf ` + Started + `
"$@" </dev/null 3<&- &
command=$!
{ read -r _ <&3; kill $command; } >/dev/null 2>&1 &
watcher=$!
wait $command
status=$?
kill $watcher 2>/dev/null
exit $status`

// Started follows whatever a login script prints.
const Started = "+hydra+"

const exitNotFound = 127

// Local returns everything that a command printed. It is terminated if ctx ends.
func Local(ctx context.Context, command ...string) (output string, exitCode int, err error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return finish(ctx, cmd)
}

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

// Host is another machine, whose commands share one connection.
type Host struct{ destination, dir string }

// Reach connects at the first command.
func Reach(destination string) (*Host, error) {
	dir, err := os.MkdirTemp("", "hydra-ssh")
	return &Host{destination, dir}, err
}

func (h *Host) ssh(ctx context.Context, options []string, command ...string) *exec.Cmd {
	options = append(options, "-T", "-o", "ControlMaster=auto", "-o", "ControlPersist=30", "-S", filepath.Join(h.dir, "socket"),
		"-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=6", "--", h.destination)
	return exec.CommandContext(ctx, "ssh", append(options, command...)...)
}

// Run is Local for that machine.
func (h *Host) Run(ctx context.Context, command ...string) (string, int, error) {
	const exitSSHFailed = 255
	cmd := h.ssh(ctx, nil, shellescape.QuoteCommand(append([]string{"sh", "-c", Supervisor, "sh"}, command...)))
	input, err := cmd.StdinPipe()
	if err != nil {
		return "", 0, err
	}
	defer input.Close()
	output, exitCode, err := finish(ctx, cmd)
	_, printed, started := strings.Cut(output, Started)
	if err == nil && (!started || exitCode == exitSSHFailed) {
		err = problem.New("ssh to "+h.destination+" failed: "+strings.TrimSpace(output[max(0, len(output)-200):]), "check that `ssh "+h.destination+"` works for this user")
	}
	return printed, exitCode, err
}

// Close ends the connection.
func (h *Host) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = h.ssh(ctx, []string{"-O", "exit"}).Run() // there may be none
	os.RemoveAll(h.dir)
}
