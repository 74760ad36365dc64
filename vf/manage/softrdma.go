package manage

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
)

// SoftUp asks for a software RDMA device on an interface, or on the most
// sensible one if Netdev is empty.
type SoftUp struct {
	Netdev, Type string
	Persist      bool
}

// Plan makes the device unless the interface has one.
func (s SoftUp) Plan(ctx context.Context, state *host.State) (*change.Plan, error) {
	if s.Netdev == "" {
		link, err := chooseInterface(state, s.Type)
		if err != nil {
			return nil, err
		}
		s.Netdev = link.Name
	}
	device := vf.SoftDevice{Name: s.Type + "_" + s.Netdev, Type: s.Type, Netdev: s.Netdev}
	plan, err := planSoftDevice(state, device)
	if err != nil {
		return nil, err
	}
	if !hasIPv4(state.Network.Interface(s.Netdev)) {
		plan.Notes = append(plan.Notes, s.Netdev+" has no IPv4 address yet, and its RoCE v2 GID follows from one")
	}
	if s.Persist {
		list, shared, err := persist.Steps(ctx, persist.SoftRDMAPath(s.Netdev), device.Name, persist.Record{SoftRDMA: &device})
		plan.Steps, plan.Shared = append(plan.Steps, list...), shared
		return plan, err
	}
	return plan, nil
}

func planSoftDevice(state *host.State, device vf.SoftDevice) (*change.Plan, error) {
	link := state.Network.Interface(device.Netdev)
	if link == nil {
		return nil, problem.Input(fmt.Sprintf("this host has no interface named %q", device.Netdev), "see `ip -br address`, or leave it out for hydra to choose")
	}
	plan := &change.Plan{Owner: change.SoftRDMAOwner(link.Name)}
	if hasSoftDevice(link, device.Type) {
		return plan, nil
	}
	if err := unsuitable(state, link, device.Type); err != nil {
		return nil, err
	}
	plan.Steps = append(plan.Steps, steps.SoftRDMA(device))
	return plan, nil
}

func hasSoftDevice(link *host.Interface, kind string) bool {
	return slices.ContainsFunc(link.SoftRDMA, func(device vf.SoftDevice) bool { return device.Type == kind })
}

func hasIPv4(link *host.Interface) bool {
	return slices.ContainsFunc(link.Addresses, func(address string) bool { return !strings.Contains(address, ":") })
}

func unsuitable(state *host.State, link *host.Interface, kind string) error {
	switch function := state.Topology.Device(link.Function); {
	case link.InfiniBand || (function != nil && state.HasRDMA(function)):
		return problem.Input(link.Name+" has RDMA in hardware", "use that, or name another interface")
	case link.Kind == "vlan" && kind == vf.SoftRoCE:
		return problem.Input(link.Name+" is a VLAN, and the kernel puts SoftRoCE only on the interface below one",
			"name that interface; the VLAN's addresses then get GIDs of their own")
	}
	return nil
}

// chooseInterface prefers one that has a device already, then hardware, and
// then one that the host is not managed through.
func chooseInterface(state *host.State, kind string) (*host.Interface, error) {
	network := state.Network
	addressed := func(link *host.Interface) bool {
		return hasIPv4(link) || slices.ContainsFunc(link.Uppers, func(name string) bool {
			upper := network.Interface(name)
			return upper != nil && upper.Kind == "vlan" && hasIPv4(upper)
		})
	}
	candidates := slices.DeleteFunc(slices.Clone(network.Interfaces), func(link *host.Interface) bool {
		// A container's or VM manager's own bridge leads nowhere.
		leadsOut := link.Function != "" || link.Kind == "bond" || link.ManagementPath != "" || hasSoftDevice(link, kind)
		return !leadsOut || !link.Up || !link.Carrier || !addressed(link) || unsuitable(state, link, kind) != nil
	})
	if len(candidates) == 0 {
		return nil, problem.New("no interface is up with a link and an IPv4 address, and lacks RDMA of its own", "give one an address, or name the interface to use")
	}
	rank := func(link *host.Interface) int {
		switch {
		case hasSoftDevice(link, kind):
			return 0
		case link.ManagementPath == "":
			return 1
		}
		return 2
	}
	return slices.MinFunc(candidates, func(a, b *host.Interface) int { return cmp.Compare(rank(a), rank(b)) }), nil
}

// SoftOwned returns the interfaces on which hydra has made or persisted a device.
func SoftOwned() ([]string, error) {
	entries, err := journal.Read(journal.Dir)
	return change.Owners(entries, change.SoftRDMAOwner("")), err
}

// SoftDown plans the removal of hydra's devices on an interface, which may also
// be given by a device's name.
func SoftDown(state *host.State, name string) (*change.Plan, error) {
	owned := change.Owners(state.Journal, change.SoftRDMAOwner(""))
	link := state.Network.Interface(name)
	for _, other := range state.Network.Interfaces {
		if slices.ContainsFunc(other.SoftRDMA, func(device vf.SoftDevice) bool { return device.Name == name }) {
			link, name = other, other.Name
		}
	}
	switch {
	case slices.Contains(owned, name):
	case link == nil:
		return nil, problem.Input(fmt.Sprintf("this host has no interface or SoftRoCE device named %q", name), "see `hydra softroce status`")
	case len(link.SoftRDMA) > 0:
		device := link.SoftRDMA[0].Name
		return nil, problem.New("hydra did not make "+device, "remove it with `rdma link delete "+device+"`")
	}
	return &change.Plan{Owner: change.SoftRDMAOwner(name), Release: true}, nil
}

// SoftDevice is a software RDMA device and how to address it.
type SoftDevice struct {
	vf.SoftDevice
	State string `json:"state"`
	// GID is the RoCE v2 one of the first IPv4 address. It and GIDIndex are
	// empty without such an address, and for software iWARP.
	GID      string `json:"gid"`
	GIDIndex *int   `json:"gid_index"`
	// Own is nil if the journal cannot be read.
	Own       *bool `json:"own"`
	Persisted *bool `json:"persisted"`
}

// SoftDevices lists the host's software RDMA devices, whoever made them.
func SoftDevices(state *host.State) []SoftDevice {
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
	return devices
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
