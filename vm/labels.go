package vm

import (
	"context"
	"net"
	"os"

	"github.com/digitalocean/go-libvirt"
)

// Labels maps every domain's name to its label, which is nil unless hydra made the domain. It uses libvirt's
// read-only socket, which needs no root and asks for no password.
func Labels(ctx context.Context) (map[string]*Label, error) {
	sockets, err := socketsFor(os.Getenv("LIBVIRT_DEFAULT_URI"))
	if err != nil {
		return nil, err
	}
	var readOnly []string
	for _, path := range sockets {
		readOnly = append(readOnly, path+"-ro")
	}
	c, err := connect(ctx, func() (net.Conn, error) { return dialFirst(readOnly) })
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return query(ctx, c, c.labels)
}

func (c *Conn) labels() (map[string]*Label, error) {
	handles, _, err := c.rpc.ConnectListAllDomains(1, 0)
	labels := map[string]*Label{}
	for _, handle := range handles {
		labels[handle.Name] = nil
		if handle.UUID != ownDomain(handle.Name).UUID {
			continue
		}
		// A domain may have been removed since it was listed.
		if stored, err := c.definition(handle, libvirt.DomainXMLInactive); err == nil {
			labels[handle.Name] = parseLabel(stored.Metadata)
		}
	}
	return labels, err
}
