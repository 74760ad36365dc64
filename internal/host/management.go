package host

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// markManagementPaths marks the interfaces that carry a default route or an ssh session, whose loss would
// cut the host off. It also fills in network.Anchors.
func markManagementPaths(network *Network, byIndex map[int]*Interface) error {
	defaults, err := defaultHops()
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	addAnchor := func(ip net.IP) {
		if address, ok := netip.AddrFromSlice(ip); ok {
			network.Anchors = append(network.Anchors, address.Unmap())
		}
	}
	for _, hop := range defaults {
		addAnchor(hop.Gw)
		network.markManagementPath(byIndex[hop.LinkIndex], "the default route")
	}
	for _, session := range sshSessions() {
		addAnchor(session.local)
		addAnchor(session.peer)
		routes, _ := netlink.RouteGetWithOptions(session.peer, &netlink.RouteGetOptions{SrcAddr: session.local})
		for _, route := range routes {
			network.markManagementPath(byIndex[route.LinkIndex], "an ssh session")
		}
	}
	return nil
}

// markManagementPath marks an interface and its lower devices, such as the members of a bond.
func (n *Network) markManagementPath(link *Interface, reason string) {
	if link == nil || link.ManagementPath != "" {
		return
	}
	link.ManagementPath = reason
	if !strings.Contains(reason, ", through ") {
		reason += ", through " + link.Name
	}
	for _, lower := range n.Interfaces {
		// Open vSwitch does not tell the kernel which of its bridges a port is in.
		sameSwitch := link.Kind == "openvswitch" && slices.Contains(lower.Uppers, "ovs-system")
		if sameSwitch || slices.Contains(lower.Uppers, link.Name) {
			n.markManagementPath(lower, reason)
		}
	}
}

// defaultHops returns the next hops of the default routes. It reads only the main routing table, because
// RDMA hosts often give each NIC a table with a default route of its own.
func defaultHops() ([]*netlink.NexthopInfo, error) {
	var hops []*netlink.NexthopInfo
	hasIPv4 := false
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := retryInterruptedDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, family) })
		if err != nil {
			return nil, err
		}
		for _, route := range routes {
			// A default route from a router advertisement counts only if there is no IPv4 one, since any port that
			// comes up may receive an advertisement.
			if !isDefault(route) || (route.Protocol == unix.RTPROT_RA && hasIPv4) {
				continue
			}
			hasIPv4 = hasIPv4 || family == netlink.FAMILY_V4
			hops = append(hops, &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw})
			hops = append(hops, route.MultiPath...)
		}
	}
	return hops, nil
}

func isDefault(route netlink.Route) bool {
	if route.Dst == nil {
		return true
	}
	ones, _ := route.Dst.Mask.Size()
	return ones == 0
}

// session holds the addresses of the two ends of an ssh connection.
type session struct{ local, peer net.IP }

// sshSessions returns the ssh session that runs hydra, whatever its port, and every other one on port 22.
func sshSessions() []session {
	sessions := inheritedSession()
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := netlink.SocketDiagTCP(family)
		for _, socket := range sockets {
			if socket.State == netlink.TCP_ESTABLISHED && socket.ID.SourcePort == 22 {
				sessions = append(sessions, session{local: socket.ID.Source, peer: socket.ID.Destination})
			}
		}
	}
	return sessions
}

// inheritedSession returns the ssh session in the SSH_CONNECTION variable, if there is one. It also
// searches the environments of hydra's ancestors, because sudo drops the variable.
func inheritedSession() []session {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	return sessionOfProcess(proc, os.Getpid())
}

// sessionOfProcess returns the ssh session of a process, or of its nearest ancestor that has one.
func sessionOfProcess(proc procfs.FS, pid int) []session {
	for pid > 1 {
		process, err := proc.Proc(pid)
		if err != nil {
			return nil
		}
		environment, _ := process.Environ() // only root may read another user's
		for _, variable := range environment {
			value, ok := strings.CutPrefix(variable, "SSH_CONNECTION=")
			// The fields are the client's address and port, and the server's address and port.
			if fields := strings.Fields(value); ok && len(fields) == 4 && net.ParseIP(fields[0]) != nil {
				return []session{{local: net.ParseIP(fields[2]), peer: net.ParseIP(fields[0])}}
			}
		}
		stat, err := process.Stat()
		if err != nil {
			return nil
		}
		pid = stat.PPID
	}
	return nil
}
