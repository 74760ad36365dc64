package labs

import (
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/labs/internal/planner"
	"hydra/vm"
)

// DomainXML returns the libvirt definition that the plan gives a VM. name is the VM's or its domain's. A VF
// whose address is not known, as on most captures, gets a placeholder in the PCI domain ffff.
func (p *Plan) DomainXML(name string) (string, error) {
	spec, found := p.domain(name)
	if !found {
		cause := fmt.Sprintf("the lab %s has no VM named %q", p.Lab, name)
		return "", problem.Input(cause, "name one of "+strings.Join(p.VMs(), ", "))
	}
	return spec.XML()
}

// HasPlaceholderVFs says whether the definition that DomainXML returns for a VM has a placeholder in place of
// a VF's address. It returns false if the plan has no such VM.
func (p *Plan) HasPlaceholderVFs(name string) bool {
	spec, _ := p.domain(name)
	return slices.ContainsFunc(spec.Bridges, func(bridge vm.HostBridge) bool {
		return slices.ContainsFunc(bridge.Ports, hasPlaceholder)
	})
}

func hasPlaceholder(port vm.Port) bool {
	isPlaceholder := func(address string) bool { return strings.HasPrefix(address, planner.PlaceholderPrefix) }
	return slices.ContainsFunc(port.Functions, isPlaceholder) || slices.ContainsFunc(port.Switch, hasPlaceholder)
}

func (p *Plan) domain(name string) (vm.Spec, bool) {
	for _, spec := range p.domains {
		if spec.Label.VM == name || spec.Name == name {
			return spec, true
		}
	}
	return vm.Spec{}, false
}

// VMs returns the names of the lab's VMs, in the file's order.
func (p *Plan) VMs() []string {
	var names []string
	for _, spec := range p.domains {
		names = append(names, spec.Label.VM)
	}
	return names
}
