package capture

import (
	"encoding/hex"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// identifiers finds identifiers in text by their form, and writes each one's pseudonym in the same
// notation.
type identifiers struct {
	pseudonyms
	inNames, anywhere, macs, accounts, homes *regexp.Regexp
}

func newIdentifiers() *identifiers {
	compile := func(pattern string) *regexp.Regexp {
		return regexp.MustCompile(strings.ReplaceAll(pattern, "H", "[[:xdigit:]]"))
	}
	const (
		uuid = `\bH{8}(-H{4}){3}-H{12}\b`
		// udev names interfaces after their MAC or GUID, and rxe_NAME follows.
		named = `(en|wl|ww|ib|iw|op|roce)x(H{16}|H{12})\b`
		// The longest run wins, and replace tells MACs, GUIDs and IPv6 apart.
		colons = `(\bH{1,4}|:)(:H{0,4}){2,19}((\.\d{1,3}){3})?(/\d{1,3}\b)?|\bH{1,4}::H{0,4}`
		dotted = `\d+(\.\d+){3,}(/\d{1,2}\b)?`
	)
	return &identifiers{
		pseudonyms: newPseudonyms(),
		inNames:    compile(uuid + "|" + named),
		anywhere:   compile(uuid + "|" + named + "|" + colons + "|" + dotted),
		macs:       compile(`\b(H{2}:){5}H{2}\b`),
		accounts:   compile(`[\w.-]+@[\w.-]+`),
		homes:      compile(`/home/[^/\s]+`),
	}
}

func (i *identifiers) inPath(name string) string {
	return i.inNames.ReplaceAllStringFunc(name, i.replace)
}

func (i *identifiers) inText(text string) string {
	return i.anywhere.ReplaceAllStringFunc(i.withoutAccounts(text), i.replace)
}

func (i *identifiers) withoutAccounts(text string) string {
	return i.homes.ReplaceAllString(i.accounts.ReplaceAllString(text, "user@host"), "/home/user")
}

// replace returns the pseudonym of one identifier that a pattern matched.
func (i *identifiers) replace(found string) string {
	if prefix, id, isName := strings.Cut(found, "x"); isName {
		return prefix + "x" + i.digits(id, i.hardwareAddress)
	}
	if strings.Contains(found, "-") {
		return i.digits(found, i.scramble)
	}
	// A colon at the end is the sentence's, unless it is half of "::".
	if trimmed, cut := strings.CutSuffix(found, ":"); cut && !strings.HasSuffix(trimmed, ":") {
		return i.replace(trimmed) + ":"
	}
	text, length, hasLength := strings.Cut(found, "/")
	groups := strings.Split(text, ":")
	allOfWidth := func(width int) bool {
		return !slices.ContainsFunc(groups, func(group string) bool { return len(group) != width })
	}
	address, err := netip.ParseAddr(text)
	switch {
	case allOfWidth(2) && slices.Contains([]int{6, 8, 16, 20}, len(groups)), allOfWidth(4) && len(groups) == 4:
		text = i.digits(text, i.hardwareAddress)
	case err != nil:
		text = i.macs.ReplaceAllStringFunc(text, i.replace)
	case allOfWidth(4):
		text = i.address(address).StringExpanded()
	default:
		made := i.address(address)
		// A network keeps its host bits zero.
		if prefix, err := netip.ParsePrefix(found); err == nil && prefix == prefix.Masked() {
			made = netip.PrefixFrom(made, prefix.Bits()).Masked().Addr()
		}
		text = made.String()
	}
	if hasLength {
		text += "/" + length
	}
	return text
}

// hardwareAddress returns the pseudonym of a MAC, a GUID, an IPv6 tunnel's address, or an IPoIB address,
// which is a queue pair number and a GID.
func (i *identifiers) hardwareAddress(id []byte) []byte {
	switch len(id) {
	case 6:
		return i.mac(id)
	case 8:
		return i.guid(id)
	}
	gidStart := len(id) - 16
	return slices.Concat(id[:gidStart], i.address(netip.AddrFrom16([16]byte(id[gidStart:]))).AsSlice())
}

// digits replaces the hex digits of text, and leaves its punctuation.
func (i *identifiers) digits(text string, replace func([]byte) []byte) string {
	const longest = 32
	original, err := hex.DecodeString(strings.NewReplacer(":", "", "-", "").Replace(text))
	if err != nil || len(original) > longest {
		return "removed"
	}
	made := hex.EncodeToString(replace(original))
	return strings.Map(func(r rune) rune {
		if r != ':' && r != '-' {
			r, made = rune(made[0]), made[1:]
		}
		return r
	}, text)
}
