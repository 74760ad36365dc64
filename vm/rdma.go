package vm

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

//go:embed guest/report.sh
var reportScript string

// Guest is what a guest says about its RDMA.
type Guest struct {
	// SetUp is true once the seed's script has finished at this boot, and
	// Failure is its complaint if it could not.
	SetUp   bool
	Failure string
	devices []guestDevice
}

// RDMAPort is the RDMA device behind a guest's interface.
type RDMAPort struct {
	Device   string
	GIDIndex int
	Software bool
	Active   bool
}

type guestDevice struct {
	RDMAPort
	gids []guestGID
}

type guestGID struct {
	index  int
	value  netip.Addr
	roceV2 bool
}

// Inspect asks a guest that was booted from a Seed about its RDMA.
func (c *Conn) Inspect(ctx context.Context, domain string) (*Guest, error) {
	if err := c.requireAgent(ctx, domain); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	output, err := c.Exec(ctx, domain, "sh", "-c", reportScript)
	if err != nil {
		return nil, err
	}
	if output.ExitCode != 0 {
		return nil, fmt.Errorf("inspecting %s ended with status %d", domain, output.ExitCode)
	}
	return parseReport(output.Stdout), nil
}

func parseReport(report string) *Guest {
	guest := &Guest{}
	for line := range strings.Lines(report) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) < 4 {
			continue
		}
		switch fields[0] {
		case "state":
			guest.SetUp = fields[1] == "ready"
			if failure, failed := strings.CutPrefix(fields[1], "failed: "); failed {
				guest.Failure = failure
			}
		case "device":
			port := RDMAPort{Device: fields[1], Software: fields[2] != "hardware", Active: fields[3] == "ACTIVE"}
			guest.devices = append(guest.devices, guestDevice{RDMAPort: port})
		case "gid":
			index, indexErr := strconv.Atoi(fields[1])
			value, err := netip.ParseAddr(fields[2])
			if last := len(guest.devices) - 1; last >= 0 && indexErr == nil && err == nil {
				guest.devices[last].gids = append(guest.devices[last].gids, guestGID{index, value, fields[3] == "RoCE v2"})
			}
		}
	}
	return guest
}

// Port finds an interface's RDMA device by its GID: on Ethernet the RoCE v2
// one that holds the address, whose index varies; on InfiniBand the port's GUID.
func (g *Guest) Port(nic Interface) (RDMAPort, bool) {
	guid, _ := net.ParseMAC(nic.GUID)
	for _, device := range g.devices {
		for _, gid := range device.gids {
			byAddress := guid == nil && gid.roceV2 && gid.value.Unmap() == nic.Address.Addr()
			if byAddress || (guid != nil && slices.Equal(gid.value.AsSlice()[gid.value.BitLen()/16:], guid)) {
				port := device.RDMAPort
				port.GIDIndex = gid.index
				return port, true
			}
		}
	}
	return RDMAPort{}, false
}
