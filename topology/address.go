package topology

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// location is a PCI address as numbers. The domain takes 32 bits, as Intel VMD
// numbers its domains from 0x10000.
type location struct {
	domain uint32
	// routingID holds the bus, slot and function in 8, 5 and 3 bits.
	routingID uint16
}

// parseAddress reads an address in either case, with or without its domain.
func parseAddress(text string) (location, bool) {
	rest, functionText, _ := strings.Cut(text, ".")
	domainText := "0"
	if strings.Count(rest, ":") == 2 {
		domainText, rest, _ = strings.Cut(rest, ":")
	}
	busText, slotText, ok := strings.Cut(rest, ":")
	if !ok {
		return location{}, false
	}
	domain, domainErr := strconv.ParseUint(domainText, 16, 32)
	bus, busErr := strconv.ParseUint(busText, 16, 8)
	slot, slotErr := strconv.ParseUint(slotText, 16, 5)
	function, functionErr := strconv.ParseUint(functionText, 16, 3)
	return location{uint32(domain), uint16(bus<<8 | slot<<3 | function)},
		cmp.Or(domainErr, busErr, slotErr, functionErr) == nil
}

// FullAddress returns a PCI address as sysfs writes it, such as 0000:3b:00.0, or "" if text is not an
// address. It accepts either case and a domain of any width or none, as in lspci's 3b:00.0 and NVML's
// 00000000:3B:00.0. It also accepts libvirt's pci_0000_3b_00_0.
func FullAddress(text string) string {
	text = strings.TrimSpace(text)
	if rest, ok := strings.CutPrefix(strings.ToLower(text), "pci_"); ok {
		text = strings.Replace(strings.Replace(rest, "_", ":", 2), "_", ".", 1)
	}
	at, ok := parseAddress(text)
	if !ok {
		return ""
	}
	return at.String()
}

// ParseAddress returns the numbers of a PCI address. The routing ID holds the bus,
// the slot and the function, in 8, 5 and 3 bits.
func ParseAddress(text string) (domain uint32, routingID uint16, ok bool) {
	at, ok := parseAddress(text)
	return at.domain, at.routingID, ok
}

func (l location) bus() int  { return int(l.routingID >> 8) }
func (l location) slot() int { return int(l.routingID >> 3 & 0x1f) }

func (l location) busName() string { return fmt.Sprintf("%04x:%02x", l.domain, l.bus()) }

func (l location) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", l.domain, l.bus(), l.slot(), l.routingID&7)
}

// compareAddresses orders full addresses; a longer one has a larger domain.
func compareAddresses(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func cardOf(address string) string {
	card, _, _ := strings.Cut(address, ".")
	return card
}

func sameSlot(a, b string) bool { return a != "" && cardOf(a) == cardOf(b) }
