package host

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// markManagementPaths finds the interfaces whose loss would cut the host off.
func markManagementPaths(network *Network, byIndex map[int]*Interface) error {
	defaults, err := defaultHops()
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	anchor := func(ip net.IP) {
		if address, ok := netip.AddrFromSlice(ip); ok {
			network.Anchors = append(network.Anchors, address.Unmap())
		}
	}
	for _, hop := range defaults {
		anchor(hop.Gw)
		network.markManagementPath(byIndex[hop.LinkIndex], "the default route")
	}
	for _, session := range sshSessions() {
		anchor(session.local)
		anchor(session.peer)
		routes, _ := netlink.RouteGetWithOptions(session.peer, &netlink.RouteGetOptions{SrcAddr: session.local})
		for _, route := range routes {
			network.markManagementPath(byIndex[route.LinkIndex], "an ssh session")
		}
	}
	return nil
}

// markManagementPath marks an interface and everything that it stands on.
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

// defaultHops reads the main table only: RDMA hosts often give each rail
// a table with a default route of its own.
func defaultHops() ([]*netlink.NexthopInfo, error) {
	var hops []*netlink.NexthopInfo
	hasIPv4 := false
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := consistently(func() ([]netlink.Route, error) { return netlink.RouteList(nil, family) })
		if err != nil {
			return nil, err
		}
		for _, route := range routes {
			// Any port that comes up may hear a router advertisement.
			if !isDefault(route) || (route.Protocol == unix.RTPROT_RA && hasIPv4) {
				continue
			}
			hasIPv4 = hasIPv4 || family == netlink.FAMILY_V4
			hops = append(append(hops, &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw}), route.MultiPath...)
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

type session struct{ local, peer net.IP }

// sshSessions finds the session that runs hydra, whatever its port, and every
// other one on port 22.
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

// inheritedSession looks through hydra's ancestors, since sudo drops the variable.
func inheritedSession() []session {
	for pid := os.Getpid(); pid > 1; pid = parentOf(pid) {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		for variable := range strings.SplitSeq(string(environment), "\x00") {
			value, ok := strings.CutPrefix(variable, "SSH_CONNECTION=")
			if fields := strings.Fields(value); ok && len(fields) == 4 && net.ParseIP(fields[0]) != nil {
				return []session{{local: net.ParseIP(fields[2]), peer: net.ParseIP(fields[0])}}
			}
		}
	}
	return nil
}

func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		if value, ok := strings.CutPrefix(line, "PPid:"); ok {
			parent, _ := strconv.Atoi(strings.TrimSpace(value))
			return parent
		}
	}
	return 0
}
