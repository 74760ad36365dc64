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

// ofedPolicies is in the order of linkStates.
var ofedPolicies = []string{"Follow", "Up", "Down"}

func ofedPath(pf string, index int, file string) string {
	return devicePath(pf, "sriov", strconv.Itoa(index), file)
}

// orOFED sends over netlink and, if that is refused, writes the file instead.
func orOFED(pf string, index int, file string, value func() string, send func() error) func() error {
	return func() error {
		err := send()
		if _, missing := os.Stat(ofedPath(pf, index, file)); !errors.Is(err, unix.EOPNOTSUPP) || missing != nil {
			return err
		}
		return writeAttribute(ofedPath(pf, index, file), value())
	}
}

// addOFED takes GUIDs and link policies from the files, where they exist. They
// come from the card, while netlink has only what was last set through it.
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
