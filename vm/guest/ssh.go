package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/crypto/ssh"

	"hydra/internal/base/supervise"
	"hydra/internal/base/text"
	"hydra/vm"
)

const (
	dialLimit      = 3 * time.Second
	handshakeLimit = time.Minute
)

// Login is how to reach a guest over ssh.
type Login struct {
	// Connections start at From, the host's address on the lab's bridge, so that
	// they cannot go elsewhere when the bridge is gone.
	From           netip.Addr
	To             netip.AddrPort
	User, Hostname string
	KeyFile        string
}

func (l *Login) dial(ctx context.Context) (*ssh.Client, error) {
	key, err := ReadKey(l.KeyFile)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: dialLimit, LocalAddr: &net.TCPAddr{IP: l.From.AsSlice()}}
	socket, err := dialer.DialContext(ctx, "tcp", l.To.String())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	conn, channels, requests, err := ssh.NewClientConn(socket, l.To.String(), &ssh.ClientConfig{
		User:              l.User,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(key.signer())},
		HostKeyCallback:   ssh.FixedHostKey(key.ofHost(l.Hostname).signer().PublicKey()),
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	})
	if err != nil {
		// sshd may answer before cloud-init has given it the keys.
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return ssh.NewClient(conn, channels, requests), nil
}

func (s *Shell) session(ctx context.Context) (*ssh.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		client, err := s.login.dial(ctx)
		if err != nil {
			return nil, err
		}
		s.client = client
	}
	client := s.client
	defer context.AfterFunc(ctx, func() { client.Close() })()
	session, err := client.NewSession()
	if err != nil {
		client.Close()
		s.client = nil
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return session, nil
}

func (s *Shell) overSSH(ctx context.Context, command []string) (vm.Output, error) {
	session, err := s.session(ctx)
	if err != nil {
		return vm.Output{}, err
	}
	defer session.Close()
	// supervise.Script ends the command when its input closes, so the pipe is held open until then.
	input, err := session.StdinPipe()
	if err != nil {
		return vm.Output{}, err
	}
	var stdout, stderr cappedText
	session.Stdout, session.Stderr = &stdout, &stderr
	words := append([]string{"sh", "-c", supervise.Script, "sh"}, command...)
	if s.login.User != "root" {
		words = append([]string{"sudo", "-n"}, words...)
	}
	done := make(chan error, 1)
	go func() { done <- session.Run(shellescape.QuoteCommand(words)) }()
	select {
	case <-ctx.Done():
		input.Close()
		return vm.Output{}, ctx.Err()
	case err = <-done:
	}
	exit, exited := errors.AsType[*ssh.ExitError](err)
	if err != nil && !exited {
		return vm.Output{}, vm.ErrInterrupted
	}
	// A login script may have printed something first.
	_, printed, started := strings.Cut(stdout.String(), supervise.Started)
	if !started {
		reason := text.Lines(strings.TrimSpace(stderr.String()))
		return vm.Output{}, fmt.Errorf("%w: %s cannot run commands as root: %s", ErrUnreachable, s.login.User, reason)
	}
	output := vm.Output{Stdout: printed, Stderr: stderr.String(), Truncated: max(stdout.Len(), stderr.Len()) == supervise.OutputLimit}
	if exited {
		output.ExitCode = exit.ExitStatus()
	}
	return output, nil
}

// cappedText drops what a guest prints beyond the limit.
type cappedText struct{ strings.Builder }

func (c *cappedText) Write(data []byte) (int, error) {
	c.Builder.Write(data[:min(len(data), supervise.OutputLimit-c.Len())])
	return len(data), nil
}
