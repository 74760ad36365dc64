package record

import "net/netip"

// Allotment is one NIC's share of what must be unique across a lab's hosts.
type Allotment struct {
	Address netip.Addr `json:"address"`
	// MAC and GUID are from the network's ranges, if it has any.
	MAC  string `json:"mac,omitempty"`
	GUID string `json:"guid,omitempty"`
}
