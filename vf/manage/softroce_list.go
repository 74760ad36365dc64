package manage

import (
	"context"
	"errors"
	"net/netip"

	"hydra/internal/change/persist"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
)

// SoftDevice is a software RDMA device and how to address it.
type SoftDevice struct {
	vf.SoftDevice
	State string `json:"state"`
	// GID is the RoCE v2 one of the first IPv4 address. It and GIDIndex are
	// empty without such an address, and for software iWARP.
	GID      string `json:"gid"`
	GIDIndex *int   `json:"gid_index"`
	// Own says whether hydra made it, and Persisted whether it comes back at boot.
	// Both are nil if the journal cannot be read.
	Own       *bool `json:"own"`
	Persisted *bool `json:"persisted"`
}

// SoftDevices lists the host's software RDMA devices, whoever made them.
func SoftDevices(ctx context.Context) ([]SoftDevice, error) {
	state, err := host.ObserveWith(ctx, nil)
	if err != nil {
		return nil, err
	}
	if state.Network == nil {
		return nil, errors.New(state.Unknown["network"])
	}
	devices := []SoftDevice{}
	for _, link := range state.Network.Interfaces {
		for _, soft := range link.SoftRDMA {
			device := SoftDevice{SoftDevice: soft}
			if state.Journal != nil {
				device.Own = new(state.HasEntry(steps.SoftRDMATarget(soft)))
				device.Persisted = new(state.HasEntry(persist.SoftRDMAPath(link.Name)))
			}
			for _, rdma := range state.Topology.RDMA {
				if rdma.Name == soft.Name && len(rdma.Ports) > 0 {
					device.describePort(rdma.Ports[0])
				}
			}
			devices = append(devices, device)
		}
	}
	return devices, nil
}

func (d *SoftDevice) describePort(port topology.RDMAPort) {
	d.State = port.State
	for _, gid := range port.GIDs {
		if address, err := netip.ParseAddr(gid.Value); err == nil && address.Is4In6() && gid.Type == "RoCE v2" {
			d.GID, d.GIDIndex = address.String(), &gid.Index
			return
		}
	}
}
