package planner

import (
	"maps"
	"slices"

	"hydra/internal/change/journal"
	"hydra/internal/change/steps"
)

// planARP keeps the lab's interfaces from answering for an endpoint on another.
// A peer that believed one could ping the endpoint, and its RDMA would be dropped.
func (p *planner) planARP() error {
	for _, name := range slices.Sorted(maps.Keys(p.links)) {
		link := p.links[name]
		if link.ManagementPath == "" {
			p.narrowARP(link.target(), name, link.AnswersAnyARP)
		} else if link.AnswersAnyARP && p.hasEndpointBeside(link.target()) {
			p.note("%s may answer ARP for the host's RDMA address, and is left alone as it carries %s; if RDMA fails where ping works, set its arp_ignore to 1", name, link.ManagementPath)
		}
	}
	return nil
}

func (p *planner) narrowARP(target, name string, answersAny bool) {
	if !p.hasEndpointBeside(target) {
		return
	}
	if p.Shared = append(p.Shared, journal.Key{Kind: steps.KindARP, Target: target}); answersAny {
		p.add(nil, steps.NarrowARP(target, name))
	}
}

func (p *planner) hasEndpointBeside(target string) bool {
	return slices.ContainsFunc(p.Endpoints, func(endpoint *Endpoint) bool { return endpoint.target != target })
}
