package guest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"

	"hydra/internal/base/problem"
)

// OpenSSH prepares a command of the system's ssh client for this login, and passes it to run.
func (l *Login) OpenSSH(ctx context.Context, run func(*exec.Cmd) error, command []string) error {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return problem.New("this host has no ssh client", "install openssh-client, or use `hydra vm exec`")
	}
	key, err := ReadKey(l.KeyFile)
	if err != nil {
		return err
	}
	known, err := os.CreateTemp("", "hydra-known-hosts")
	if err != nil {
		return err
	}
	defer os.Remove(known.Name())
	_, err = known.WriteString("guest " + key.ofHost(l.Hostname).authorized() + "\n")
	if err := errors.Join(err, known.Close()); err != nil {
		return err
	}
	options := []string{
		"-F", "none", // root's own configuration could send the connection through a jump host
		"-i", l.KeyFile,
		"-b", l.From.String(),
		"-p", strconv.Itoa(int(l.To.Port())),
		"-l", l.User,
		"-o", "BatchMode=yes",
		"-o", "IdentitiesOnly=yes",
		"-o", "StrictHostKeyChecking=yes",
		"-o", "HostKeyAlias=guest",
		"-o", "UserKnownHostsFile=" + strconv.Quote(known.Name()),
		"--", l.To.Addr().String(),
	}
	return run(exec.CommandContext(ctx, program, append(options, command...)...))
}
