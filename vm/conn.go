// Package vm defines, starts and reaches libvirt guests on the machine it runs
// on. Every call to libvirt has a deadline.
//
// What it creates has a UUID derived from its name, and is looked up by that
// UUID alone: someone else's domain, network or pool of the same name is never
// mistaken for it.
package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"hydra/internal/base/poll"
	"hydra/internal/base/problem"
)

const (
	callLimit = 90 * time.Second
	// slowLimit is for calls that copy a disk or pin all of a guest's memory.
	slowLimit = 30 * time.Minute
	// restartLimit is how long a daemon that went away may take to return.
	restartLimit = 30 * time.Second
)

// Conn is a connection to the local libvirt. It is safe for concurrent use. If
// the daemon restarts, calls that are under way fail and the next one reconnects.
type Conn struct {
	rpc  *libvirt.Libvirt
	wire *wire
	// opening lets one caller reconnect for all.
	opening sync.Mutex
}

// Connect reaches the system's QEMU driver, monolithic or modular, honouring
// LIBVIRT_DEFAULT_URI.
func Connect(ctx context.Context) (*Conn, error) {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	if err != nil {
		return nil, err
	}
	return connect(ctx, func() (net.Conn, error) { return dialFirst(sockets) })
}

func connect(ctx context.Context, dial func() (net.Conn, error)) (*Conn, error) {
	conn := &Conn{wire: &wire{dial: dial}}
	conn.rpc = libvirt.NewWithDialer(conn.wire)
	if err := conn.bounded(ctx, callLimit, func() error { return conn.rpc.ConnectToURI(libvirt.QEMUSystem) }); err != nil {
		conn.wire.cut(net.ErrClosed)
		if _, explained := errors.AsType[*problem.Problem](err); explained {
			return nil, err
		}
		return nil, fmt.Errorf("connect to libvirt: %w", err)
	}
	return conn, nil
}

// Close ends the connection. Calls that are under way fail.
func (c *Conn) Close() error {
	// Saying goodbye keeps an end-of-file error out of the daemon's log.
	_ = c.bounded(context.Background(), time.Second, c.rpc.ConnectClose)
	c.wire.cut(net.ErrClosed)
	return nil
}

// ErrDisconnected means that libvirt went away during a call, whose outcome is unknown.
var ErrDisconnected = errors.New("libvirt closed the connection, as it does when it restarts")

// call is bounded for a connection that may have been lost since the last call.
func (c *Conn) call(ctx context.Context, limit time.Duration, rpc func() error) error {
	rpc = logged(ctx, rpc)
	return c.bounded(ctx, limit, func() error {
		if err := c.reopen(ctx); err != nil {
			return err
		}
		err := rpc()
		if errors.Is(err, libvirt.ErrInterrupted) || errors.Is(err, syscall.EPIPE) || (err != nil && !c.rpc.IsConnected()) {
			return ErrDisconnected
		}
		return err
	})
}

func (c *Conn) reopen(ctx context.Context) (err error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	waited := poll.Until(ctx, restartLimit, func() (bool, error) {
		if ended := c.wire.whyEnded(); ended != nil || c.rpc.IsConnected() {
			return true, ended
		}
		err = c.rpc.ConnectToURI(libvirt.QEMUSystem)
		return err == nil, nil
	})
	if errors.Is(waited, poll.ErrTimeout) {
		return err
	}
	return waited
}

// bounded limits RPCs, which have no timeout of their own. The only way to end
// one is to close the connection. After an error, rpc may still be running, so
// its results must not be read.
func (c *Conn) bounded(ctx context.Context, limit time.Duration, rpc func() error) error {
	done := make(chan error, 1)
	go func() { done <- rpc() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(limit):
		hung := problem.New(fmt.Sprintf("libvirt did not answer within %s", limit),
			"see `journalctl -u libvirtd -u virtqemud`, restart the daemon, and run hydra again")
		c.wire.cut(hung)
		return hung
	}
}

// query is call for RPCs with a result.
func query[T any](ctx context.Context, c *Conn, rpc func() (T, error)) (T, error) {
	var result, zero T
	if err := c.call(ctx, callLimit, func() (err error) { result, err = rpc(); return err }); err != nil {
		return zero, err
	}
	return result, nil
}

func hasCode(err error, codes ...libvirt.ErrorNumber) bool {
	var remote libvirt.Error
	return errors.As(err, &remote) && slices.Contains(codes, libvirt.ErrorNumber(remote.Code))
}

// namespace makes hydra's UUIDs its own. Changing it orphans every lab.
var namespace = uuid.MustParse("7b0f6a52-31c4-4f0e-9d57-6c1e8a9b42d3")

func ownUUID(kind, name string) uuid.UUID { return uuid.NewSHA1(namespace, []byte(kind+"/"+name)) }

// State is where a domain, network or pool is in its life.
type State struct {
	Defined bool `json:"defined"`
	Active  bool `json:"active"`
}

// stateOf turns the answer to an "is it active" call into a State.
func stateOf(ctx context.Context, c *Conn, isActive func() (int32, error)) (State, error) {
	active, err := query(ctx, c, isActive)
	if hasCode(err, libvirt.ErrNoDomain, libvirt.ErrNoNetwork, libvirt.ErrNoStoragePool) {
		return State{}, nil
	}
	return State{Defined: err == nil, Active: active == 1}, err
}
