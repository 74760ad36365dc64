package capture

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"net/netip"
	"slices"
)

// pseudonyms maps identifiers to made-up ones, keeping the relations that a
// diagnosis rests on: equal stays equal, a GUID or GID made from a MAC is made
// from that MAC's pseudonym, a subnet stays a subnet, and zero stays zero.
// The key is random and never stored, so guessing an original proves nothing.
type pseudonyms struct{ key []byte }

func newPseudonyms() pseudonyms { return pseudonyms{[]byte(rand.Text())} }

// scramble returns a keyed hash that is as long as original, which may have up to 32 bytes.
func (p pseudonyms) scramble(original []byte) []byte {
	digest := hmac.New(sha256.New, p.key)
	digest.Write(original)
	return digest.Sum(nil)[:len(original)]
}

func isBlank(id []byte) bool {
	return bytes.Count(id, []byte{0}) == len(id) || bytes.Count(id, []byte{0xff}) == len(id)
}

func (p pseudonyms) mac(mac []byte) []byte {
	if isBlank(mac) {
		return mac
	}
	// These bits say "multicast" and "local"; IPv6 flips the second.
	const flagBits = 0x03
	core := slices.Clone(mac)
	core[0] &^= flagBits
	made := p.scramble(core)
	made[0] = made[0]&^flagBits | mac[0]&flagBits
	return made
}

// guid returns the pseudonym of a GUID. One that was made from a MAC, by putting two bytes in its middle,
// is made from that MAC's pseudonym.
func (p pseudonyms) guid(guid []byte) []byte {
	if isBlank(guid) {
		return guid
	}
	const standardFiller, mellanoxFiller = "\xff\xfe", "\x03\x00"
	if middle := string(guid[3:5]); middle != standardFiller && middle != mellanoxFiller {
		return p.scramble(guid)
	}
	mac := p.mac(slices.Concat(guid[:3], guid[5:]))
	return slices.Concat(mac[:3], guid[3:5], mac[3:])
}

// wellKnownRanges are the prefixes that a pseudonym keeps. They identify nobody, and tell what kind of
// address it is.
var wellKnownRanges = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/32"), netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::/127"),
	netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("fe80::/64"),
}

// address returns the pseudonym of an IP address. Addresses that share a prefix get pseudonyms that share
// one of the same length.
func (p pseudonyms) address(address netip.Addr) netip.Addr {
	if address.Is4In6() {
		return netip.AddrFrom16(p.address(address.Unmap()).As16())
	}
	kept := 8
	for _, known := range wellKnownRanges {
		if known.Contains(address) {
			kept = known.Bits()
		}
	}
	original := address.AsSlice()
	made := slices.Clone(original)
	// Each bit is flipped or not by the bits before it, so common prefixes stay common.
	for bit := kept; bit < min(address.BitLen(), 64); bit++ {
		prefix, _ := address.Prefix(bit)
		made[bit/8] ^= p.scramble(append(prefix.Addr().AsSlice(), byte(bit)))[0] & (0x80 >> (bit % 8))
	}
	if address.Is6() && kept <= 64 {
		copy(made[8:], p.guid(original[8:]))
	}
	result, _ := netip.AddrFromSlice(made)
	return result
}
