package host

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// IPv4Setting returns the path of one of an interface's IPv4 sysctls.
func IPv4Setting(link, name string) string {
	return filepath.Join("/proc/sys/net/ipv4/conf", link, name)
}

// ARPIgnore reads the arp_ignore sysctl of an interface, or of "all".
func ARPIgnore(link string) (int, error) {
	text, err := os.ReadFile(IPv4Setting(link, "arp_ignore"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// markAnyARP sets AnswersAnyARP on each interface. Like the kernel, it takes the larger of the interface's
// own arp_ignore and that of "all".
func markAnyARP(network *Network) {
	all, _ := ARPIgnore("all")
	for _, link := range network.Interfaces {
		own, err := ARPIgnore(link.Name)
		link.AnswersAnyARP = err == nil && max(all, own) == 0
	}
}
