package labs

import (
	"fmt"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/vm"
)

// DomainXML returns the definition that the plan gives a VM. VFs whose address
// is not known, as on most captures, are put in the made-up PCI domain ffff.
func (p *Plan) DomainXML(name string) (string, error) {
	at := slices.IndexFunc(p.domains, func(spec vm.Spec) bool { return spec.Label.VM == name || spec.Name == name })
	if at < 0 {
		return "", problem.Input(fmt.Sprintf("the lab %s has no VM named %q", p.Lab, name), "name one of "+strings.Join(p.VMs(), ", "))
	}
	return p.domains[at].XML()
}

// VMs returns the names of the lab's VMs, in the file's order.
func (p *Plan) VMs() []string {
	var names []string
	for _, spec := range p.domains {
		names = append(names, spec.Label.VM)
	}
	return names
}
