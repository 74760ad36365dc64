package guest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/crypto/ssh"

	"hydra/vm"
)

// ErrUnreachable means that a guest answers neither through its agent nor over ssh. It may still be booting.
var ErrUnreachable = errors.New("neither a guest agent nor ssh answers")

// Shell runs commands in one guest. It uses the guest agent if that may run commands, and ssh otherwise. It
// is safe for concurrent use.
type Shell struct {
	conn   *vm.Conn
	domain string
	login  *Login

	mu     sync.Mutex
	client *ssh.Client
}

// Reach returns a Shell for a domain, which connects when it is first used. The login is nil for a guest
// without a management interface.
func Reach(conn *vm.Conn, domain string, login *Login) *Shell {
	return &Shell{conn: conn, domain: domain, login: login}
}

// Exec runs a command as root, without a shell. If ctx ends first, the command
// is terminated.
func (s *Shell) Exec(ctx context.Context, command ...string) (vm.Output, error) {
	output, err := s.conn.Exec(ctx, s.domain, command...)
	if !errors.Is(err, vm.ErrNoAgent) && !errors.Is(err, vm.ErrExecDisabled) {
		return output, err
	}
	if s.login == nil {
		return vm.Output{}, fmt.Errorf("%w: %w, and the lab has no management network", ErrUnreachable, err)
	}
	slog.Debug("reach guest over ssh", "domain", s.domain, "because", err)
	return s.overSSH(ctx, command)
}

// Close ends the ssh connection, if there is one.
func (s *Shell) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}
