package guest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"

	"hydra/internal/base/problem"
)

// OpenSSH hands run the system's ssh client, set up for this login.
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
	// Root's own configuration could send the connection through a jump host.
	return run(exec.CommandContext(ctx, program, append([]string{
		"-F", "none", "-i", l.KeyFile, "-b", l.From.String(), "-p", strconv.Itoa(int(l.To.Port())), "-l", l.User,
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "StrictHostKeyChecking=yes", "-o", "HostKeyAlias=guest",
		"-o", "UserKnownHostsFile=" + strconv.Quote(known.Name()), "--", l.To.Addr().String(),
	}, command...)...))
}
