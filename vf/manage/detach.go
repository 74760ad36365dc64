package manage

import (
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vm"
)

// Detach plans taking a device from a domain. What hydra attached gets its
// driver and settings back; for anything else, libvirt's own rules apply.
func Detach(state *host.State, domainName, deviceName string) (*change.Plan, error) {
	ours := change.Owners(state.Journal, change.AttachOwner(domainName, ""))
	domain, err := findDomain(state, domainName)
	if err != nil && len(ours) == 0 {
		return nil, err
	}
	has := slices.Clone(ours)
	if domain != nil {
		for _, function := range domain.Functions {
			has = append(has, function.Address)
		}
	}
	slices.Sort(has)
	address, err := findAttached(state, domainName, deviceName, slices.Compact(has))
	if err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.AttachOwner(domainName, address), Release: true}
	// An interrupted detach of someone else's device leaves an entry too.
	if slices.Contains(ours, address) && (domain == nil || !slices.ContainsFunc(state.Journal, func(entry *journal.Entry) bool {
		return entry.OwnedBy(plan.Owner) && steps.IsDetach(entry.Step)
	})) {
		for _, other := range guard.Domains(state, address) {
			if other.Name != domainName {
				return nil, problem.New(fmt.Sprintf("%s has gone to the VM %s, so its driver and settings cannot be restored yet", address, other.Name),
					"detach it from that VM first")
			}
		}
		return plan, nil
	}
	if domain.Label != nil {
		return nil, problem.New(fmt.Sprintf("%s is part of the lab %s", address, domain.Label.Lab), "change the lab's file instead")
	}
	functions := []*topology.Device{{Address: address}}
	if device := state.Topology.Device(address); device != nil && device.Kind == topology.KindGPU {
		functions = guard.WithCompanions(state, device)
	}
	for _, function := range slices.Backward(functions) {
		if slices.ContainsFunc(domain.Functions, func(f vm.Function) bool { return f.Address == function.Address }) {
			plan.Steps = append(plan.Steps, steps.Detach(domainName, function.Address, function.Address))
		}
	}
	plan.Final = []string{steps.KindAttach}
	return plan, nil
}

// findAttached takes a PF for the one VF of it that the domain has, and an
// address even if no device is there any more.
func findAttached(state *host.State, domain, name string, has []string) (string, error) {
	if address := topology.FullAddress(name); slices.Contains(has, address) {
		return address, nil
	}
	fix := domain + " has no host devices"
	if len(has) > 0 {
		fix = "name one of " + strings.Join(has, ", ")
	}
	device, err := findFunction(state, name)
	if err != nil {
		return "", problem.Input(problem.Cause(err), fix)
	}
	matches := slices.DeleteFunc(slices.Clone(has), func(address string) bool {
		other := state.Topology.Device(address)
		return other != device && (other == nil || other.PF != device)
	})
	switch len(matches) {
	case 0:
		return "", problem.Input(fmt.Sprintf("%s does not have %s", domain, name), fix)
	case 1:
		return matches[0], nil
	}
	return "", problem.Input(fmt.Sprintf("%s has %d VFs of %s", domain, len(matches), name), "name one of "+strings.Join(matches, ", "))
}
