package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change/identity"
	"hydra/internal/change/persist"
	"hydra/internal/change/policy"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
)

// Allot shares out a lab's addresses and ranges among its hosts, which then plan
// without knowing of each other. VMs keep what they hold, by their names.
func Allot(lab *labfile.Lab, held map[string]*record.Machine) (map[string]persist.Allotment, error) {
	all := (&planner{Input: Input{Lab: lab}, existing: held}).wishes()
	var ofHosts []netip.Addr
	for _, host := range lab.Hosts {
		for _, nic := range host.NICs {
			ofHosts = append(ofHosts, nic.Address)
		}
	}
	assignAddresses(all, ofHosts...)
	used := map[string]bool{}
	for _, w := range all {
		for _, pinned := range identity.Of(w.Policy) {
			used[pinned] = true
		}
	}
	allotted := map[string]persist.Allotment{}
	for _, w := range all {
		mac, macErr := allotFrom(w.Network.MACs, w, all, used)
		guid, guidErr := allotFrom(w.Network.GUIDs, w, all, used)
		if macErr != nil || guidErr != nil {
			return nil, cmp.Or(macErr, guidErr)
		}
		allotted[w.key()] = persist.Allotment{Address: w.placed.Address.Addr(), MAC: mac, GUID: guid}
	}
	return allotted, nil
}

func allotFrom(pool policy.Range, w wish, all []wish, used map[string]bool) (string, error) {
	if pool.First == "" || len(identity.Of(w.Policy)) > 0 {
		return "", nil
	}
	if w.old != nil {
		if old := w.old.MAC + w.old.GUID; pool.Contains(old) && !used[old] {
			used[old] = true
			return old, nil
		}
	}
	for address := range pool.All() {
		if !used[address] && !slices.ContainsFunc(all, func(other wish) bool { return other.had(address) }) {
			used[address] = true
			return address, nil
		}
	}
	return "", rangeIsSpent(pool, w)
}

func rangeIsSpent(pool policy.Range, w wish) error {
	return problem.Input(fmt.Sprintf("the range %s to %s has no address left for %s", pool.First, pool.Last, w.machine.Name), "widen it")
}
