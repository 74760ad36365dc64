package remote

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/term"

	"hydra/internal/base/problem"
	"hydra/internal/base/supervise"
)

// ThisMachine is the destination that needs no ssh.
const ThisMachine = "local"

// Host is a machine whose commands share one connection.
type Host struct{ destination, dir string }

// Reach returns the host at an ssh destination. It does not connect until the first command.
func Reach(destination string) (*Host, error) {
	// TMPDIR is not used, because it can be too long for the name of a socket.
	dir, err := os.MkdirTemp("/tmp", "hydra-ssh")
	return &Host{destination, dir}, err
}

func (h *Host) isLocal() bool { return h.destination == ThisMachine }

func (h *Host) ssh(ctx context.Context, options []string, command ...string) *exec.Cmd {
	sharing := []string{"-o", "ControlMaster=auto", "-o", "ControlPersist=30", "-S", filepath.Join(h.dir, "socket")}
	timeouts := []string{"-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=6"}
	options = slices.Concat(options, []string{"-T"}, sharing, timeouts, []string{"-o", "RemoteCommand=none", "--", h.destination})
	slog.DebugContext(ctx, "ssh", "destination", h.destination, "command", command)
	return exec.CommandContext(ctx, "ssh", append(options, command...)...)
}

func noPrompts() []string { return []string{"-o", "BatchMode=yes"} }

// command prepares a command on the host. The command never prompts, since many hosts would do so at once.
// It does not get the terminal's Ctrl-C, so that hydra can stop it in an orderly way.
func (h *Host) command(ctx context.Context, command ...string) *exec.Cmd {
	if h.isLocal() {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		// sudo remembers a password by its terminal, so that is kept.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		return cmd
	}
	cmd := h.ssh(ctx, noPrompts(), shellescape.QuoteCommand(command))
	// The ssh of a jump host is not given those options, and would wait at the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// Run is like Local, but runs the command on the host, as the user that ssh logs in.
func (h *Host) Run(ctx context.Context, command ...string) (string, int, error) {
	const exitSSHFailed = 255
	var options []string
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		options = noPrompts()
	}
	cmd := h.ssh(ctx, options, shellescape.QuoteCommand(append([]string{"sh", "-c", supervise.Script, "sh"}, command...)))
	input, err := cmd.StdinPipe()
	if err != nil {
		return "", 0, err
	}
	defer input.Close()
	output, exitCode, err := finish(ctx, cmd)
	_, printed, started := strings.Cut(output, supervise.Started)
	if err == nil && (!started || exitCode == exitSSHFailed) {
		err = h.explain(output)
	}
	return printed, exitCode, err
}

// explain turns the output of a failed ssh into an error with a fix.
func (h *Host) explain(output string) error {
	cause, login := "ssh to "+h.destination+" failed: "+lastWords(output), "`ssh "+h.destination+"`"
	switch {
	case strings.Contains(output, "IDENTIFICATION HAS CHANGED"):
		return problem.New("the host key of "+h.destination+" has changed", "find out why; "+login+" says which key to remove")
	case strings.Contains(output, "Host key verification failed"):
		return problem.New("the host key of "+h.destination+" is not known", "run "+login+" once, and check the fingerprint that it shows")
	case strings.Contains(output, "Permission denied") && os.Getenv("SUDO_USER") != "":
		return problem.New(cause, "run hydra without sudo, so that it has your keys and agent")
	case strings.Contains(output, "Permission denied"):
		return problem.New(cause, "make "+login+" work without a prompt, with ssh-copy-id or ssh-add")
	}
	return problem.New(cause, "check that "+login+" works for this user")
}

// lastWords returns the end of another machine's output as one line that is safe to print.
func lastWords(output string) string {
	const mostBytes = 200
	tail := strings.ToValidUTF8(output[max(0, len(output)-mostBytes):], "")
	words := strings.FieldsFunc(tail, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return strings.Join(words, " ")
}

// Close ends the connection.
func (h *Host) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := os.Stat(filepath.Join(h.dir, "socket")); err == nil {
		_ = h.ssh(ctx, []string{"-O", "exit"}).Run() // it may have ended by itself
	}
	os.RemoveAll(h.dir)
}
