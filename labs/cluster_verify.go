package labs

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"hydra/gpudirect"
	"hydra/labs/internal/record"
)

// Verify measures between every two ends of each network. Pairs that share no NIC
// or GPU run at the same time.
func (c *Cluster) Verify(ctx context.Context, options gpudirect.Options) (*gpudirect.Report, error) {
	parts, ofHosts, err := c.parts(ctx, false, Options{})
	if err := cmp.Or(ofHosts, err); err != nil {
		return nil, err
	}
	found := make([][]*terminal, len(c.members))
	if err := c.each(func(m *member) error {
		err := m.call(ctx, opTerminals, parts[m.index], &found[m.index], Options{})
		for _, t := range found[m.index] {
			m.adopt(t)
		}
		return err
	}); err != nil {
		return nil, err
	}
	terminals := slices.Concat(found...)
	pairs := everyPair(terminals)
	var links []gpudirect.Link
	for _, pair := range pairs {
		links = append(links, linkBetween(pair[0], pair[1]))
	}
	options.Thresholds, options.Concurrent = c.lab.file.Thresholds, c.parallel
	report, err := gpudirect.Measure(ctx, links, options)
	if err != nil {
		return nil, err
	}
	proven := map[string]bool{}
	for i, pair := range pairs {
		if report.Results[i].IsGPUDirect() {
			proven[pair[0].gpu()], proven[pair[1].gpu()] = true, true
		}
	}
	for _, t := range terminals {
		if t.RequiresGPUDirect && t.NIC.GPU != "" && !proven[t.gpu()] {
			report.Unmet = append(report.Unmet, notProven(t.Endpoint.Name, t.NIC.GPU))
		}
	}
	report.Lab = c.lab.Name()
	return report, nil
}

func (t *terminal) gpu() string { return t.host + "/" + t.NIC.GPU }

// adopt makes a terminal's names unique among the hosts, and its commands run there.
func (m *member) adopt(t *terminal) {
	t.host = m.Name
	t.Endpoint.Port = m.Name + "/" + cmp.Or(t.NIC.PF, t.NIC.Uplink, t.NIC.Interface)
	if t.Endpoint.Card != "" {
		t.Endpoint.Card = m.Name + "/" + t.Endpoint.Card
	}
	t.Endpoint.Run = func(ctx context.Context, command ...string) (string, int, error) {
		var reply execReply
		err := m.call(ctx, opExec, execRequest{Domain: t.Domain, Command: command}, &reply, Options{})
		return reply.Output, reply.ExitCode, cmp.Or(ctx.Err(), err)
	}
}

// everyPair joins like rails. Where one machine has fewer, its first stands in.
// An end with no peer is paired with nil.
func everyPair(terminals []*terminal) (pairs [][2]*terminal) {
	lacksRail := func(t, other *terminal) bool {
		return t.NIC.Rail == 0 && !slices.ContainsFunc(terminals, func(own *terminal) bool {
			return own.Endpoint.Name == t.Endpoint.Name && own.NIC.Network == t.NIC.Network && own.NIC.Rail == other.NIC.Rail
		})
	}
	paired := map[*terminal]bool{}
	for i, from := range terminals {
		for _, to := range terminals[i+1:] {
			if from.Endpoint.Name != to.Endpoint.Name && from.NIC.Network == to.NIC.Network && from.NIC.VLAN == to.NIC.VLAN &&
				(from.NIC.Rail == to.NIC.Rail || lacksRail(from, to) || lacksRail(to, from)) {
				pairs, paired[from], paired[to] = append(pairs, [2]*terminal{from, to}), true, true
			}
		}
		if !paired[from] {
			pairs = append(pairs, [2]*terminal{from, nil})
		}
	}
	return pairs
}

// isBehindMacvtap says that a guest's frames go to the wire, past this host.
func (t *terminal) isBehindMacvtap(host *terminal) bool {
	return host.Domain == "" && t.host == host.host && t.NIC.Uplink != "" && !t.NIC.Bridged && host.NIC.Interface == t.NIC.Uplink
}

func linkBetween(from, to *terminal) gpudirect.Link {
	link := gpudirect.Link{Label: gpudirect.Label{From: from.Endpoint.Name, Network: from.NIC.Network, Rail: from.NIC.Rail, Transport: from.NIC.Transport}}
	if to == nil {
		to, link.Settled = from, gpudirect.Unmeasured(gpudirect.NotMeasured, "nothing else is on this network and VLAN", "add a VM or a host to measure against")
	} else {
		link.To, link.Rail = to.Endpoint.Name, max(from.NIC.Rail, to.NIC.Rail)
	}
	if from.NIC.Transport != to.NIC.Transport {
		link.Transport = record.SoftRoCE
	}
	if from.isBehindMacvtap(to) || to.isBehindMacvtap(from) {
		link.Settled = gpudirect.Unmeasured(gpudirect.NotMeasured, fmt.Sprintf("a guest on macvtap cannot reach its own host, %s", from.host), "name a bridge as that host's `interface:`")
	}
	for n, side := range []*terminal{from, to} {
		if link.Ends[n] = side.Endpoint; side.Trouble != "" {
			link.Settled = gpudirect.Unmeasured(gpudirect.Failed, side.Endpoint.Name+": "+side.Trouble, repairFix)
		}
	}
	return link
}
