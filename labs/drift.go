package labs

import (
	"fmt"
	"slices"

	"hydra/internal/change/identity"
	"hydra/internal/host"
	"hydra/labs/internal/record"
	"hydra/vm"
)

// driftOf says how a NIC's VF on the host differs from the VM's record. It returns "" if they agree, or if the NIC
// has no VF.
func driftOf(state *host.State, machine *record.Machine, nic record.NIC) string {
	if !nic.HasVF() {
		return ""
	}
	pf := state.Topology.Device(nic.PF)
	if pf == nil {
		return "its card is no longer at " + nic.PF
	}
	name := fmt.Sprintf("VF %d of %s", nic.VF, state.ShortName(pf))
	if pf.SRIOV == nil || nic.VF >= len(pf.SRIOV.VFs) {
		return name + " is missing"
	}
	domain := state.Libvirt.Domain(machine.Domain())
	isThisVF := func(f vm.Function) bool { return f.Live && f.Address == pf.SRIOV.VFs[nic.VF].Address }
	if domain.Active && !slices.ContainsFunc(domain.Functions, isThisVF) {
		return name + " was detached from it"
	}
	port, _ := state.Network.Port(nic.PF)
	if port == nil {
		return ""
	}
	switch have := port.VFs[nic.VF]; {
	case nic.MAC != "" && have.MAC != nil && *have.MAC != nic.MAC:
		return fmt.Sprintf("%s has the MAC %s, not %s", name, *have.MAC, nic.MAC)
	case nic.GUID != "" && !identity.IsZero(have.PortGUID) && *have.PortGUID != nic.GUID:
		return fmt.Sprintf("%s has the GUID %s, not %s", name, *have.PortGUID, nic.GUID)
	case have.VLAN != nil && *have.VLAN != nic.VLAN:
		return fmt.Sprintf("%s is on VLAN %d, not %d", name, *have.VLAN, nic.VLAN)
	}
	return ""
}
