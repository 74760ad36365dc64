package steps

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"hydra/internal/change/journal"
	"hydra/internal/host"
)

// AddressTarget names an address on a link.
func AddressTarget(link string, address netip.Prefix) string { return link + " " + address.String() }

// ParseAddressTarget is the reverse of AddressTarget.
func ParseAddressTarget(target string) (link string, address netip.Prefix) {
	link, text, _ := strings.Cut(target, " ")
	address, _ = netip.ParsePrefix(text)
	return link, address
}

// Address gives one of the host's interfaces a further address.
func Address(link, name string, address netip.Prefix) journal.Step {
	summary, undo := fmt.Sprintf("give %s the address %s", name, address), fmt.Sprintf("take %s from %s", address, name)
	return step(KindAddress, AddressTarget(link, address), summary, undo,
		journal.ValueOf(existence{}), journal.ValueOf(existence{Exists: true}))
}

func readAddress(_ context.Context, target string) (existence, error) {
	name, address := ParseAddressTarget(target)
	observed, _, err := observeLink(name)
	return existence{err == nil && slices.Contains(observed.Addresses, address.String())}, err
}

func writeAddress(_ context.Context, target string, want existence, _ any) error {
	name, address := ParseAddressTarget(target)
	observed, link, err := observeLink(name)
	if err != nil {
		return err
	}
	parsed, err := netlink.ParseAddr(address.String())
	if err != nil {
		return err
	}
	if want.Exists {
		return netlink.AddrAdd(link, parsed)
	}
	network, _, err := host.ObserveInterfaces()
	if err != nil {
		return err
	}
	isLast := len(observed.AddressesIn(address.Masked())) == 1
	if slices.Contains(network.Anchors, address.Addr()) || (isLast && slices.ContainsFunc(network.Anchors, address.Contains)) {
		return fmt.Errorf("%w: an ssh session or the default route relies on it", journal.ErrAdopted)
	}
	if isLast {
		return netlink.AddrDel(link, parsed)
	}
	// Otherwise the kernel would drop every later address of the subnet with it.
	promote := host.IPv4Setting(observed.Name, "promote_secondaries")
	was, err := os.ReadFile(promote)
	if err == nil {
		err = os.WriteFile(promote, []byte("1"), 0)
	}
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrDel(link, parsed), os.WriteFile(promote, was, 0))
}
