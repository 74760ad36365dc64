package manage

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf"
)

// Create asks for a number of VFs on a PF.
type Create struct {
	PF    string
	Count int
	// Settings apply to every VF, and may hold an identity only if there is one VF.
	Settings vf.Settings
	// Identities, if set, go to the VFs in order.
	Identities policy.Range
	MTU        int
	Persist    bool
}

// Plan creates VFs, changes their number, or only applies the settings.
func (c Create) Plan(ctx context.Context, state *host.State) (*change.Plan, error) {
	port, err := findPort(state, c.PF)
	if err != nil {
		return nil, err
	}
	wanted, err := c.wanted(port)
	if err != nil {
		return nil, err
	}
	if err := port.checkSettings(wanted); err != nil {
		return nil, err
	}
	plan, err := port.planVFs(c.Count, c.MTU, wanted)
	if err != nil {
		return nil, err
	}
	return plan, port.planPersistence(ctx, plan, c.Persist, c.MTU)
}

func (c Create) wanted(port port) (map[int]vf.Settings, error) {
	if total := port.SRIOV.TotalVFs; total != nil && c.Count > *total {
		return nil, problem.Input(fmt.Sprintf("%s can have %d VFs, not %d", port.link.Name, *total, c.Count),
			"ask for fewer; on an NVIDIA card, `hydra vf firmware` can raise NUM_OF_VFS")
	}
	if c.Count > 1 && len(identity.Of(c.Settings)) > 0 {
		return nil, problem.Input(fmt.Sprintf("%d VFs cannot share one MAC or GUID", c.Count), "use --mac-range or --guid-range")
	}
	if c.Identities.First != "" && len(identity.Of(c.Settings)) > 0 {
		return nil, problem.Input("both a range and a fixed MAC or GUID are given", "give one")
	}
	next, stop := iter.Pull(c.Identities.All())
	defer stop()
	wanted := map[int]vf.Settings{}
	for index := range c.Count {
		wanted[index] = c.Settings
		if address, ok := next(); ok {
			wanted[index] = policy.Overlay(c.Settings, identity.As(address))
		} else if c.Identities.First != "" {
			return nil, problem.Input(fmt.Sprintf("the range holds %d addresses, and there are to be %d VFs", index, c.Count), "widen it")
		}
	}
	return wanted, nil
}

func (p port) planVFs(count, mtu int, wanted map[int]vf.Settings) (*change.Plan, error) {
	plan := &change.Plan{Owner: change.PFOwner(p.Address), Shared: steps.KeysOfPF(p.Address)}
	if !p.link.Up {
		plan.Steps = append(plan.Steps, steps.LinkUp(p.Address, p.link.Name))
	}
	existing := len(p.SRIOV.VFs)
	changesMTU := mtu != 0 && mtu != p.link.MTU
	if changesMTU || count != existing {
		if err := guard.ManagementPath(p.state, p.Device); err != nil {
			return nil, err
		}
	}
	if changesMTU {
		// Guests' frames may no longer fit.
		if mtu < p.link.MTU {
			if err := guard.VFsRemovable(p.state, p.Device); err != nil {
				return nil, err
			}
		}
		plan.Steps = append(plan.Steps, steps.MTU(p.Address, p.link.Name, p.link.MTU, mtu))
	}
	if count != existing {
		if err := p.checkRemovable(); err != nil {
			return nil, err
		}
		plan.Steps = append(plan.Steps, steps.Count(p.Address, p.link.Name, existing, count, steps.NewVFs{Settings: wanted}))
	} else {
		for index := range count {
			if err := p.planSettings(plan, index, wanted[index], false); err != nil {
				return nil, err
			}
		}
	}
	return plan, nil
}

// checkSettings judges what some VFs are to get, before any of it is written.
func (p port) checkSettings(wanted map[int]vf.Settings) error {
	// Those that get a new identity give up their old one.
	var renamed []string
	for index, settings := range wanted {
		if len(identity.Of(settings)) > 0 {
			renamed = append(renamed, p.facts.VFAddress(p.Address, index))
		}
	}
	for _, index := range slices.Sorted(maps.Keys(wanted)) {
		settings := wanted[index]
		if err := policy.Supported(p.state, p.Device, p.link.Name, settings); err != nil {
			return err
		}
		if err := policy.Consistent(policy.Applied(p.facts.VFs[index], settings)); err != nil {
			return problem.Input(err.Error(), "")
		}
		for _, address := range identity.Of(settings) {
			if holder := policy.Taken(p.state, address, "", renamed...); holder != "" {
				return problem.Input(fmt.Sprintf("%s already has %s", holder, address), "choose another")
			}
		}
	}
	return nil
}

// checkRemovable also knows of labs and attachments whose VMs are stopped or gone.
func (p port) checkRemovable() error {
	if err := guard.VFsRemovable(p.state, p.Device); err != nil {
		return err
	}
	for _, entry := range p.state.Journal {
		if !strings.HasPrefix(entry.Target, p.Address+"/vf") {
			continue
		}
		if others := slices.DeleteFunc(slices.Clone(entry.Owners), func(owner string) bool { return owner == change.PFOwner(p.Address) }); len(others) > 0 {
			return problem.New(fmt.Sprintf("a VF of %s is held for %s", p.link.Name, others[0]), "release it with `hydra down` or `hydra vm detach`")
		}
	}
	return nil
}

// differences returns the part of want that a VF lacks, with an identity if it has none.
func (p port) differences(index int, want, fallback vf.Settings) vf.Settings {
	have := p.facts.VFs[index]
	whole := policy.Overlay(fallback, identity.WithoutZeros(policy.Applied(have, want)))
	current, needed := journal.ValueOf(have), journal.ValueOf(whole)
	maps.DeleteFunc(needed, func(field string, value any) bool { return current[field] == value })
	var settings vf.Settings
	_ = needed.Decode(&settings) // it was encoded from the same type
	return settings
}

func (p port) planSettings(plan *change.Plan, index int, want vf.Settings, whileInUse bool) error {
	device := p.SRIOV.VFs[index]
	obstacle := guard.Free(p.state, device)
	var fallback vf.Settings
	if obstacle == nil {
		fallback = identity.OfVF(p.state.ID, p.Address, index, p.link.InfiniBand)
	}
	needed := p.differences(index, want, fallback)
	if needed == (vf.Settings{}) {
		return nil
	}
	// A guest or a driver reads its identity once, so that cannot change under it.
	if obstacle != nil && (!whileInUse || len(identity.Of(needed)) > 0) {
		if len(identity.Of(needed)) == 0 {
			return problem.WithFix(obstacle, "or change it all the same with `hydra vf set --while-in-use`")
		}
		return obstacle
	}
	if err := guard.ManagementPath(p.state, device); err != nil {
		return err
	}
	plan.Steps = append(plan.Steps, p.settingsSteps(index, needed)...)
	return nil
}

func (p port) settingsSteps(index int, needed vf.Settings) []journal.Step {
	if needed == (vf.Settings{}) {
		return nil
	}
	have := p.facts.VFs[index]
	return []journal.Step{steps.Settings(p.Address, index, p.vfName(index), &have, needed)}
}

// Set asks for other settings on one VF.
type Set struct {
	PF       string
	Index    int
	Settings vf.Settings
	// WhileInUse allows a change of policy under a guest or the host.
	WhileInUse bool
	Persist    bool
}

// Plan changes the settings that differ.
func (s Set) Plan(ctx context.Context, state *host.State) (*change.Plan, error) {
	port, err := findPort(state, s.PF)
	if err != nil {
		return nil, err
	}
	if err := port.checkIndex(s.Index); err != nil {
		return nil, err
	}
	if err := port.checkSettings(map[int]vf.Settings{s.Index: s.Settings}); err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.PFOwner(port.Address)}
	// A lab's spare VF that someone has set up for themselves must outlast the lab.
	if s.Persist || !s.WhileInUse {
		plan.Shared = steps.KeysOfPF(port.Address)
	}
	if err := port.planSettings(plan, s.Index, s.Settings, s.WhileInUse); err != nil {
		return nil, err
	}
	return plan, port.planPersistence(ctx, plan, s.Persist, 0)
}

func (p port) checkIndex(index int) error {
	switch count := len(p.SRIOV.VFs); {
	case count == 0:
		return problem.Input(p.link.Name+" has no VFs", "make some with `hydra vf create "+p.link.Name+" --count N`")
	case index >= count:
		return problem.Input(fmt.Sprintf("%s has no VF %d", p.link.Name, index), fmt.Sprintf("its VFs are numbered from 0 to %d", count-1))
	}
	return nil
}

// Delete plans the removal of a PF's VFs, whoever made them, and puts back what
// else `hydra vf` changed on it.
func Delete(state *host.State, name string) (*change.Plan, error) {
	plan := &change.Plan{Release: true, Final: []string{steps.KindVFCount, steps.KindVF}}
	// A card that was persisted and then taken out leaves only its record.
	if address := topology.FullAddress(name); state.Find(name) == nil && state.HasEntry(persist.PFPath(address)) {
		plan.Owner = change.PFOwner(address)
		return plan, nil
	}
	pf, err := findPF(state, name)
	if err != nil {
		return nil, err
	}
	plan.Owner = change.PFOwner(pf.Address)
	if len(pf.SRIOV.VFs) == 0 {
		return plan, nil
	}
	port, err := findPort(state, name)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(guard.ManagementPath(state, pf), port.checkRemovable()); err != nil {
		return nil, err
	}
	plan.Steps = []journal.Step{steps.Count(pf.Address, port.link.Name, len(pf.SRIOV.VFs), 0, steps.NewVFs{})}
	return plan, nil
}
