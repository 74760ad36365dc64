// Package identity derives MACs and GUIDs that are the same from run to run.
// Guests and switches remember them, so the derivation must never change.
package identity

import (
	"crypto/sha256"
	"net"
	"strconv"
	"strings"

	"hydra/vf"
)

// MAC returns a locally administered unicast MAC for these names.
func MAC(names ...string) string { return derive(6, names) }

// GUID returns a locally administered InfiniBand GUID for these names.
func GUID(names ...string) string { return derive(8, names) }

func derive(length int, names []string) string {
	sum := sha256.Sum256([]byte(strings.Join(names, "\x00")))
	sum[0] = 0x02
	return net.HardwareAddr(sum[:length]).String()
}

// OfVF returns the identity of a VF that nobody has given one.
func OfVF(hostID, pf string, index int, infiniBand bool) vf.Settings {
	names := []string{hostID, pf, strconv.Itoa(index)}
	if infiniBand {
		return vf.Settings{NodeGUID: new(GUID(names...)), PortGUID: new(GUID(names...))}
	}
	return vf.Settings{MAC: new(MAC(names...))}
}

// IsZero says whether a MAC or GUID is missing or all zeros.
func IsZero(address *string) bool { return address == nil || strings.Trim(*address, "0:") == "" }
