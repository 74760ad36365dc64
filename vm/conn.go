// Package vm defines, starts and reaches libvirt guests on the machine it runs on. Every call to libvirt has
// a deadline.
//
// Its calls are raw: they take no lock, run no guard and keep no journal. To give a guest a device or take
// one away, use [hydra/vm/hotplug.Attach] and [hydra/vm/hotplug.Detach]. To build whole guests, use
// [hydra/labs].
//
// Each domain, network and pool that it creates has a UUID derived from its name, and is looked up by that
// UUID alone. Someone else's object of the same name is therefore never mistaken for it.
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
	rpc    *libvirt.Libvirt
	dialer *dialer
	// reconnecting makes the other callers wait while one reconnects.
	reconnecting sync.Mutex
}

// Connect connects to the system's QEMU driver, in libvirtd or virtqemud. It honours LIBVIRT_DEFAULT_URI.
func Connect(ctx context.Context) (*Conn, error) {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	if err != nil {
		return nil, err
	}
	return connect(ctx, func() (net.Conn, error) { return dialFirst(sockets) })
}

func connect(ctx context.Context, dial func() (net.Conn, error)) (*Conn, error) {
	conn := &Conn{dialer: &dialer{dial: dial}}
	conn.rpc = libvirt.NewWithDialer(conn.dialer)
	if err := conn.withTimeout(ctx, callLimit, func() error { return conn.rpc.ConnectToURI(libvirt.QEMUSystem) }); err != nil {
		conn.dialer.close(net.ErrClosed)
		if _, explained := errors.AsType[*problem.Problem](err); explained {
			return nil, err
		}
		return nil, fmt.Errorf("connect to libvirt: %w", err)
	}
	return conn, nil
}

// Close ends the connection. Calls that are under way fail.
func (c *Conn) Close() error {
	// Closing the session before the socket keeps an end-of-file error out of the daemon's log.
	_ = c.withTimeout(context.Background(), time.Second, c.rpc.ConnectClose)
	c.dialer.close(net.ErrClosed)
	return nil
}

// ErrDisconnected means that libvirt went away during a call, whose outcome is unknown.
var ErrDisconnected = errors.New("libvirt closed the connection, as it does when it restarts")

// call runs rpc with a time limit. It first reconnects if the connection was lost since the last call.
func (c *Conn) call(ctx context.Context, limit time.Duration, rpc func() error) error {
	rpc = logged(ctx, rpc)
	return c.withTimeout(ctx, limit, func() error {
		if err := c.reconnect(ctx); err != nil {
			return err
		}
		err := rpc()
		if errors.Is(err, libvirt.ErrInterrupted) || errors.Is(err, syscall.EPIPE) || (err != nil && !c.rpc.IsConnected()) {
			return ErrDisconnected
		}
		return err
	})
}

// reconnect waits up to restartLimit for a daemon that went away. It does nothing while connected.
func (c *Conn) reconnect(ctx context.Context) (err error) {
	c.reconnecting.Lock()
	defer c.reconnecting.Unlock()
	waited := poll.Until(ctx, restartLimit, func() (bool, error) {
		if cause := c.dialer.closeCause(); cause != nil || c.rpc.IsConnected() {
			return true, cause
		}
		err = c.rpc.ConnectToURI(libvirt.QEMUSystem)
		return err == nil, nil
	})
	if errors.Is(waited, poll.ErrTimeout) {
		return err
	}
	return waited
}

// withTimeout runs rpc, and gives up when ctx ends or the limit passes. libvirt's RPCs have no timeout of
// their own, and only closing the connection ends one, so it does that at the limit. After an error, rpc may
// still be running, so its results must not be read.
func (c *Conn) withTimeout(ctx context.Context, limit time.Duration, rpc func() error) error {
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
		c.dialer.close(hung)
		return hung
	}
}

// query runs an RPC that has a result, as call does.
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

// namespace is the base of the UUIDs that hydra derives from names. If it changed, no existing lab would be
// found.
var namespace = uuid.MustParse("7b0f6a52-31c4-4f0e-9d57-6c1e8a9b42d3")

func ownUUID(kind, name string) uuid.UUID { return uuid.NewSHA1(namespace, []byte(kind+"/"+name)) }

// State says whether a domain, network or pool exists, and whether it runs.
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
