package planner

import (
	"net/netip"
	"slices"

	"hydra/internal/change/identity"
	"hydra/internal/change/policy"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/record"
)

// Allot shares out the IP addresses, MACs and GUIDs of a lab with several hosts, so that each host
// can plan without knowing of the others. The result is by VM/INTERFACE. held has the records of
// the VMs that exist, by name, and these keep what they have.
func Allot(lab *labfile.Lab, held map[string]*record.Machine) (map[string]record.Allotment, error) {
	_, requests := requestsOf(lab, held)
	var ofHosts []netip.Addr
	for _, host := range lab.Hosts {
		for _, nic := range host.NICs {
			ofHosts = append(ofHosts, nic.Address)
		}
	}
	assignAddresses(requests, ofHosts)
	used := map[string]bool{}
	for _, r := range requests {
		for _, pinned := range identity.Of(r.Policy) {
			used[pinned] = true
		}
	}
	allotted := map[string]record.Allotment{}
	for _, r := range requests {
		mac, err := allotFrom(r.Network.MACs, r, requests, used)
		if err != nil {
			return nil, err
		}
		guid, err := allotFrom(r.Network.GUIDs, r, requests, used)
		if err != nil {
			return nil, err
		}
		allotted[r.key()] = record.Allotment{Address: r.placed.Address.Addr(), MAC: mac, GUID: guid}
	}
	return allotted, nil
}

// allotFrom takes a NIC's identity from a range, and marks it as used. It returns ""
// if the network has no such range, or the NIC pins its own identity.
func allotFrom(pool policy.Range, r *nicRequest, all []*nicRequest, used map[string]bool) (string, error) {
	if pool.First == "" || len(identity.Of(r.Policy)) > 0 {
		return "", nil
	}
	if r.old != nil {
		if old := macOrGUID(r.old); pool.Contains(old) && !used[old] {
			used[old] = true
			return old, nil
		}
	}
	for address := range pool.All() {
		if !used[address] && !slices.ContainsFunc(all, func(other *nicRequest) bool { return other.vm.had(address) }) {
			used[address] = true
			return address, nil
		}
	}
	return "", rangeIsSpent(pool, r)
}
