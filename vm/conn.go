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
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/google/uuid"

	"hydra/internal/problem"
)

const (
	callLimit = 90 * time.Second
	// slowLimit is for calls that copy a disk or pin all of a guest's memory.
	slowLimit = 30 * time.Minute
)

// A modular daemon's own socket comes first, as with libvirt's client.
var systemSockets = []string{"/var/run/libvirt/virtqemud-sock", "/var/run/libvirt/libvirt-sock"}

// Conn is a connection to the local libvirt. It is safe for concurrent use.
type Conn struct {
	rpc    *libvirt.Libvirt
	socket net.Conn
}

// Connect reaches the system's QEMU driver, monolithic or modular, honouring
// LIBVIRT_DEFAULT_URI.
func Connect(ctx context.Context) (*Conn, error) {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	if err != nil {
		return nil, err
	}
	socket, err := dialFirst(ctx, sockets)
	if err != nil {
		return nil, err
	}
	conn := &Conn{rpc: libvirt.NewWithDialer(dialers.NewAlreadyConnected(socket)), socket: socket}
	if err := conn.call(ctx, callLimit, func() error { return conn.rpc.ConnectToURI(libvirt.QEMUSystem) }); err != nil {
		socket.Close()
		return nil, fmt.Errorf("connect to libvirt: %w", err)
	}
	return conn, nil
}

// Available says whether there is a libvirt for Connect to try.
func Available() bool {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	return err != nil || slices.ContainsFunc(sockets, func(path string) bool {
		_, err := os.Stat(path)
		return !errors.Is(err, os.ErrNotExist)
	})
}

// Close ends the connection. Calls that are under way fail.
func (c *Conn) Close() error {
	// Saying goodbye keeps an end-of-file error out of the daemon's log.
	_ = c.call(context.Background(), time.Second, c.rpc.ConnectClose)
	if err := c.socket.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func socketsFor(rawURI string) ([]string, error) {
	if rawURI = strings.TrimSpace(rawURI); rawURI == "" {
		return systemSockets, nil
	}
	uri, err := url.Parse(rawURI)
	const fix = "unset LIBVIRT_DEFAULT_URI, or set it to qemu:///system"
	switch {
	case err != nil || !strings.HasPrefix(uri.Scheme, "qemu"):
		return nil, problem.New(fmt.Sprintf("LIBVIRT_DEFAULT_URI is %q, which is not a QEMU connection", rawURI), fix)
	case uri.Host != "" || (uri.Scheme != "qemu" && uri.Scheme != "qemu+unix"):
		return nil, problem.New(fmt.Sprintf("LIBVIRT_DEFAULT_URI is %q, a remote libvirt, but hydra sets up this machine's devices", rawURI),
			"run hydra on that machine, or "+fix)
	case strings.TrimSuffix(uri.Path, "/") != "/system":
		return nil, problem.New(fmt.Sprintf("LIBVIRT_DEFAULT_URI is %q, but only the system daemon can give guests devices and networks", rawURI), fix)
	}
	query := uri.Query()
	switch {
	case query.Has("socket"):
		return []string{query.Get("socket")}, nil
	case query.Get("mode") == "direct":
		return systemSockets[:1], nil
	case query.Get("mode") == "legacy":
		return systemSockets[1:], nil
	}
	return systemSockets, nil
}

func dialFirst(ctx context.Context, sockets []string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: callLimit}
	for _, path := range sockets {
		socket, err := dialer.DialContext(ctx, "unix", path)
		if err == nil {
			return socket, nil
		}
		if errors.Is(err, os.ErrPermission) {
			return nil, problem.New("this user may not open libvirt's socket "+path, "run hydra with sudo")
		}
	}
	return nil, problem.New("libvirt is not running: nothing answers at "+strings.Join(sockets, " or "),
		"install it (`apt install libvirt-daemon-system qemu-system-x86` or `dnf install libvirt qemu-kvm`) and run `systemctl start libvirtd.socket` (or virtqemud.socket)")
}

// call bounds RPCs, which have no timeout of their own. The only way to end
// one is to close the connection. After an error, rpc may still be running, so
// its results must not be read.
func (c *Conn) call(ctx context.Context, limit time.Duration, rpc func() error) error {
	done := make(chan error, 1)
	go func() { done <- rpc() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(limit):
		c.socket.Close()
		return problem.New(fmt.Sprintf("libvirt did not answer within %s", limit),
			"see `journalctl -u libvirtd -u virtqemud`, restart the daemon, and run hydra again")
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
