package steps

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"hydra/internal/change/journal"
	"hydra/vf"
)

// SoftRDMA makes a software RDMA device.
func SoftRDMA(device vf.SoftDevice) journal.Step {
	return step(KindSoftRDMA, SoftRDMATarget(device), "create "+device.Name+" on "+device.Netdev, "delete "+device.Name,
		journal.ValueOf(existence{}), journal.ValueOf(existence{Exists: true}))
}

// SoftRDMATarget names a device by its name, type and interface, so that someone's
// later device on the same interface is not taken for hydra's.
func SoftRDMATarget(device vf.SoftDevice) string {
	return device.Type + "/" + device.Netdev + "/" + device.Name
}

// softDevice is the reverse of SoftRDMATarget. An interface that was given as a VF,
// since its name was not known yet, is looked up.
func softDevice(target string) vf.SoftDevice {
	kind, rest, _ := strings.Cut(target, "/")
	netdev, name := path.Dir(rest), path.Base(rest)
	if current, _, err := netdevOf(netdev); err == nil {
		netdev = current
	}
	return vf.SoftDevice{Name: name, Type: kind, Netdev: netdev}
}

func readSoftRDMA(_ context.Context, target string) (existence, error) {
	return existence{slices.Contains(vf.SoftDevices(), softDevice(target))}, nil
}

func writeSoftRDMA(ctx context.Context, target string, want existence, _ any) error {
	device := softDevice(target)
	if want.Exists {
		return vf.AddSoftDevice(ctx, device)
	}
	if holders, _ := vf.SoftDeviceHolders(device.Name); len(holders) > 0 {
		return fmt.Errorf("%w: %w", journal.ErrInUse, holders[0].Refusal("it"))
	}
	return vf.DeleteSoftDevice(device.Name)
}
