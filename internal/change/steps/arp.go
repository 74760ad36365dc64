package steps

import (
	"context"
	"os"
	"strconv"

	"hydra/internal/change/journal"
	"hydra/internal/host"
)

type arpValue struct {
	Ignore int `json:"ignore"`
}

// NarrowARP makes an interface answer ARP only for its own addresses.
func NarrowARP(link, name string) journal.Step {
	return step(KindARP, link, "make "+name+" answer ARP only for its own addresses", "restore arp_ignore of "+name,
		journal.ValueOf(arpValue{}), journal.ValueOf(arpValue{Ignore: 1}))
}

func readARP(_ context.Context, link string) (arpValue, error) {
	name, _, err := netdevOf(link)
	if err != nil {
		return arpValue{}, err
	}
	ignore, err := host.ARPIgnore(name)
	return arpValue{ignore}, err
}

func writeARP(_ context.Context, link string, want arpValue, _ any) error {
	name, _, err := netdevOf(link)
	if err != nil {
		return err
	}
	return os.WriteFile(host.IPv4Setting(name, "arp_ignore"), []byte(strconv.Itoa(want.Ignore)), 0)
}
