package labs

import (
	"cmp"
	"context"
	"slices"

	"hydra/gpudirect"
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
	options.Thresholds, options.Concurrent = c.lab.file.Thresholds, c.parallel
	return measure(ctx, c.lab.Name(), terminals, everyPair(terminals), options)
}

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
