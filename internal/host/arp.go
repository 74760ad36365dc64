package host

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// IPv4Setting is the path of an interface's sysctl.
func IPv4Setting(link, name string) string {
	return filepath.Join("/proc/sys/net/ipv4/conf", link, name)
}

// ARPIgnore reads that sysctl of an interface, or of "all".
func ARPIgnore(link string) (int, error) {
	text, err := os.ReadFile(IPv4Setting(link, "arp_ignore"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// markAnyARP follows the kernel, which takes the larger of the two settings.
func markAnyARP(network *Network) {
	all, _ := ARPIgnore("all")
	for _, link := range network.Interfaces {
		own, err := ARPIgnore(link.Name)
		link.AnswersAnyARP = err == nil && max(all, own) == 0
	}
}
