package vf

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MLNX_OFED has files under sriov/N for what some of its InfiniBand drivers
// refuse over netlink.

// ofedPolicies are MLNX_OFED's names for linkStates, in the same order.
var ofedPolicies = []string{"Follow", "Up", "Down"}

func ofedPath(pf string, index int, file string) string {
	return devicePath(pf, "sriov", strconv.Itoa(index), file)
}

// writeOFEDIfUnsupported takes the outcome of a netlink request. If the driver does not support the request and
// has the file at path, it writes the value there instead.
func writeOFEDIfUnsupported(netlinkErr error, path, value string) error {
	if !errors.Is(netlinkErr, unix.EOPNOTSUPP) {
		return netlinkErr
	}
	if _, err := os.Stat(path); err != nil {
		return netlinkErr
	}
	return writeAttribute(path, value)
}

// addOFED replaces the GUIDs and link states in all with those in MLNX_OFED's files, where they exist. The
// files show what the card has, while netlink shows only what was last set through netlink.
func addOFED(pf string, all map[int]Settings) {
	for index := 0; ; index++ {
		policy, err := readAttribute(ofedPath(pf, index, "policy"))
		if err != nil {
			return
		}
		settings := all[index]
		if at := slices.IndexFunc(ofedPolicies, func(name string) bool { return strings.EqualFold(name, policy) }); at >= 0 {
			settings.LinkState = new(linkStates[at])
		}
		for file, field := range map[string]**string{"node": &settings.NodeGUID, "port": &settings.PortGUID} {
			text, _ := readAttribute(ofedPath(pf, index, file))
			if guid, err := net.ParseMAC(text); err == nil {
				*field = new(guid.String())
			}
		}
		all[index] = settings
	}
}
