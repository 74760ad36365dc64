package manage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/vf"
)

// SoftRoCEUpOptions say where to make a software RDMA device.
type SoftRoCEUpOptions struct {
	Options
	// Netdev is the interface. If it is empty, hydra chooses one that is up and has an IPv4 address.
	Netdev string
	// Type is vf.SoftRoCE, which is the default, or vf.SoftIWARP.
	Type string
	// Persist is as in CreateOptions.
	Persist bool
}

// SoftRoCEUp makes a software RDMA device on an interface, unless it has one.
func SoftRoCEUp(ctx context.Context, options SoftRoCEUpOptions) (*Result, error) {
	options.Type = cmp.Or(options.Type, vf.SoftRoCE)
	if options.Type != vf.SoftRoCE && options.Type != vf.SoftIWARP {
		return nil, problem.Input(fmt.Sprintf("%q is not a type of software RDMA device", options.Type), "use rxe or siw")
	}
	return options.apply(ctx, func(state *host.State) (*change.Plan, error) { return options.plan(ctx, state) })
}

func (s SoftRoCEUpOptions) plan(ctx context.Context, state *host.State) (*change.Plan, error) {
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
		return nil, problem.Input(fmt.Sprintf("this host has no interface named %q", device.Netdev),
			"see `ip -br address`, or leave it out for hydra to choose")
	}
	plan := &change.Plan{Owner: change.SoftRDMAOwner(link.Name)}
	if hasSoftDevice(link, device.Type) {
		return plan, nil
	}
	if err := checkSuitable(state, link, device.Type); err != nil {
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

func checkSuitable(state *host.State, link *host.Interface, kind string) error {
	switch function := state.Topology.Device(link.Function); {
	case link.InfiniBand || (function != nil && state.HasRDMA(function)):
		return problem.Input(link.Name+" has RDMA in hardware", "use that, or name another interface")
	case link.Kind == "vlan" && kind == vf.SoftRoCE:
		return problem.Input(link.Name+" is a VLAN, and the kernel puts SoftRoCE only on the interface below one",
			"name that interface; the VLAN's addresses then get GIDs of their own")
	}
	return nil
}

// chooseInterface returns the best interface for a new device. It prefers one that has a
// device already, and then one that the host is not managed through.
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
		return !leadsOut || !link.Up || !link.Carrier || !addressed(link) || checkSuitable(state, link, kind) != nil
	})
	if len(candidates) == 0 {
		return nil, problem.New("no interface is up with a link and an IPv4 address, and lacks RDMA of its own",
			"give one an address, or name the interface to use")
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

// SoftRoCEDownOptions say which software RDMA devices are to go.
type SoftRoCEDownOptions struct {
	Options
	// Name is an interface or a device. If it is empty, all of hydra's devices go.
	Name string
}

// SoftRoCEDown removes software RDMA devices that hydra made, and stops them from coming back at boot.
func SoftRoCEDown(ctx context.Context, options SoftRoCEDownOptions) (*Result, error) {
	if err := host.RequireRoot("change this host"); err != nil {
		return nil, err
	}
	names := []string{options.Name}
	if options.Name == "" {
		entries, err := journal.Read(journal.Dir)
		if err != nil {
			return nil, err
		}
		names = change.Owners(entries, change.SoftRDMAOwner(""))
	}
	all := options.newResult()
	for _, name := range names {
		done, err := options.apply(ctx, func(state *host.State) (*change.Plan, error) { return planSoftRoCEDown(state, name) })
		if err != nil {
			return nil, err
		}
		all.Steps = append(all.Steps, done.Steps...)
	}
	return all, nil
}

func planSoftRoCEDown(state *host.State, name string) (*change.Plan, error) {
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
		return nil, problem.Input(fmt.Sprintf("this host has no interface or SoftRoCE device named %q", name),
			"see `hydra softroce status`")
	case len(link.SoftRDMA) > 0:
		device := link.SoftRDMA[0].Name
		return nil, problem.New("hydra did not make "+device, "remove it with `rdma link delete "+device+"`")
	}
	return &change.Plan{Owner: change.SoftRDMAOwner(name), Release: true}, nil
}
