package labs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change/persist"
	"hydra/internal/host/capture"
	"hydra/labs/internal/planner"
	"hydra/labs/internal/record"
	"hydra/vm/guest"
)

// parts cuts the lab into what each host is given. held has each host's VMs by
// their names. The files that the lab names are read here, and its images there.
func (l *Lab) parts(held []map[string]*record.Machine, readsFiles bool) ([]*persist.Lab, error) {
	everywhere := map[string]*record.Machine{}
	for _, machines := range held {
		maps.Copy(everywhere, machines)
	}
	allotted, err := planner.Allot(l.file, everywhere)
	if err != nil {
		return nil, err
	}
	var parts []*persist.Lab
	for _, host := range l.file.Hosts {
		setups := map[string]guest.Setup{}
		for _, machine := range l.file.On(host.Name).VMs {
			if !readsFiles {
				break
			} else if setups[machine.Name], err = l.file.SetupOf(machine); err != nil {
				return nil, err
			}
		}
		part := l.saved(setups)
		part.Host, part.Allotted = host.Name, allotted
		parts = append(parts, part)
	}
	return parts, nil
}

// parts also returns the error of each host that did not say what it holds.
func (c *Cluster) parts(ctx context.Context, settle bool, options Options) (parts []*persist.Lab, ofHosts, err error) {
	held := make([]map[string]*record.Machine, len(c.members))
	ofHosts = c.each(func(m *member) error {
		return m.call(ctx, opHeld, heldRequest{Lab: c.lab.Name(), Settle: settle}, &held[m.index], options)
	})
	parts, err = c.lab.parts(held, true)
	return parts, ofHosts, err
}

// Plan places the lab on its hosts, and changes nothing. Beside an error, it
// returns what could be planned on the other hosts, if anything.
func (c *Cluster) Plan(ctx context.Context) (*Plan, error) {
	// A host that fails here fails again in planning.
	parts, _, err := c.parts(ctx, false, Options{})
	if err != nil {
		return nil, err
	}
	plan, _, err := c.up(ctx, parts, upRequest{DryRun: true}, Options{})
	return plan, err
}

// Up plans every host before it changes any. Each host is then all or nothing by
// itself: one that fails, or is lost, undoes its own changes and leaves the others up.
func (c *Cluster) Up(ctx context.Context, options Options) (*Plan, error) {
	parts, ofHosts, err := c.parts(ctx, !options.DryRun, options)
	if err := errors.Join(ofHosts, err); err != nil {
		return nil, err
	}
	request := upRequest{DryRun: true, Persist: options.Persist, NoWait: options.NoWait, BootTimeout: options.BootTimeout}
	plan, _, err := c.up(ctx, parts, request, options)
	if err != nil {
		return nil, err
	} else if options.DryRun {
		return plan, nil
	}
	if err := options.confirm(plan.Disruptions); err != nil {
		return nil, err
	}
	request.DryRun, request.Confirmed = false, plan.Disruptions
	plan, done, err := c.up(ctx, parts, request, options)
	if err != nil && len(done) > 0 {
		return nil, fmt.Errorf("%w\nthe lab is up on %s; run this again to complete it", err, strings.Join(done, ", "))
	} else if err != nil {
		return nil, err
	}
	return plan, nil
}

func (c *Cluster) up(ctx context.Context, parts []*persist.Lab, request upRequest, options Options) (plan *Plan, done []string, err error) {
	plans := make([]*Plan, len(c.members))
	err = c.each(func(m *member) error {
		own, reply := request, upReply{}
		own.Part = parts[m.index]
		if err := m.call(ctx, opUp, own, &reply, options); err != nil {
			return err
		}
		plans[m.index], reply.Plan.domains = &reply.Plan, reply.Domains
		return nil
	})
	for i, plan := range plans {
		if plan != nil {
			done = append(done, c.members[i].Name)
		}
	}
	plan = c.lab.merge(plans)
	return plan, done, errors.Join(err, checkFabrics(plan))
}

// planFromFolder takes each host's capture from a folder.
func (l *Lab) planFromFolder(folder string) (*Plan, error) {
	count := len(l.file.Hosts)
	machines, held := make([]*captive, count), make([]map[string]*record.Machine, count)
	plans, errs := make([]*Plan, count), make([]error, count)
	for i, host := range l.file.Hosts {
		path, err := capture.InFolder(folder, host.Name)
		if err != nil {
			return nil, err
		}
		if machines[i], err = openCaptive(path, nil); err == nil {
			held[i], err = heldIn(machines[i].Libvirt, l.Name())
		}
		if err != nil {
			return nil, &HostError{host.Name, err}
		}
	}
	parts, err := l.parts(held, false)
	if err != nil {
		return nil, err
	}
	for i, part := range parts {
		if plans[i], err = (&Lab{file: l.file.On(part.Host), stored: part}).planOn(machines[i].State, machines[i].files); err != nil {
			errs[i] = &HostError{part.Host, err}
		}
	}
	plan := l.merge(plans)
	return plan, errors.Join(append(errs, checkFabrics(plan))...)
}

// merge takes nil for a host that has no plan.
func (l *Lab) merge(plans []*Plan) *Plan {
	merged := &Plan{Schema: schema, Lab: l.Name(), Placement: []Placement{}, Steps: []Step{}, Disruptions: []string{}, Notes: []string{}, Unchecked: []string{}}
	for i, plan := range plans {
		if plan == nil {
			continue
		}
		host := l.file.Hosts[i].Name
		for _, placement := range plan.Placement {
			placement.Host = host
			merged.Placement = append(merged.Placement, placement)
		}
		merged.Steps = append(merged.Steps, stepsOn(host, plan.Steps)...)
		merged.Disruptions, merged.domains = append(merged.Disruptions, plan.Disruptions...), append(merged.domains, plan.domains...)
		for _, note := range plan.Notes {
			merged.Notes = append(merged.Notes, host+": "+note)
		}
		merged.Unchecked = append(merged.Unchecked, slices.DeleteFunc(plan.Unchecked, func(fact string) bool { return slices.Contains(merged.Unchecked, fact) })...)
	}
	return merged
}

func stepsOn(host string, steps []Step) []Step {
	for i := range steps {
		steps[i].Host = host
	}
	return steps
}

// checkFabrics refuses ends that no cable could join.
func checkFabrics(plan *Plan) error {
	first := map[string]Placement{}
	for _, b := range plan.Placement {
		if a, seen := first[b.Network]; !seen {
			first[b.Network] = b
		} else if a.LinkType != b.LinkType {
			return problem.Input(fmt.Sprintf("on the network %s, %s would be on %s and %s on %s, which cannot talk to each other", b.Network, a.who(), a.LinkType, b.who(), b.LinkType),
				"give each host's `interface:` so that all are of one kind, or put them on two networks")
		}
	}
	return nil
}

func (p Placement) who() string { return strings.TrimPrefix(p.VM+" of "+p.Host, " of ") }
