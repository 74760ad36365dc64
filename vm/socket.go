package vm

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"hydra/internal/base/problem"
)

// A modular daemon's own socket comes first, as with libvirt's client.
var systemSockets = []string{"/var/run/libvirt/virtqemud-sock", "/var/run/libvirt/libvirt-sock"}

// Available says whether there is a libvirt for Connect to try.
func Available() bool {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	return err != nil || slices.ContainsFunc(sockets, func(path string) bool {
		_, err := os.Stat(path)
		return !errors.Is(err, os.ErrNotExist)
	})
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

func dialFirst(sockets []string) (net.Conn, error) {
	for _, path := range sockets {
		socket, err := net.DialTimeout("unix", path, callLimit)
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

// wire is the socket under a Conn, which go-libvirt dials anew to reconnect.
type wire struct {
	dial func() (net.Conn, error)

	mu     sync.Mutex
	socket net.Conn
	ended  error
}

func (w *wire) Dial() (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		return nil, w.ended
	}
	socket, err := w.dial()
	if err == nil {
		w.socket = socket
	}
	return socket, err
}

// cut closes it for good.
func (w *wire) cut(why error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended == nil {
		w.ended = why
	}
	if w.socket != nil {
		w.socket.Close()
	}
}

func (w *wire) whyEnded() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ended
}
