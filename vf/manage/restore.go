package manage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"hydra/gpudirect/doctor"
	"hydra/internal/base/poll"
	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/vf"
)

// card tells one card from another: its model and the end of its own address,
// which on InfiniBand is the port's GUID.
func (p port) card() string {
	const guidLength = len("00:00:00:00:00:00:00:00")
	address := p.link.PermanentMAC
	return fmt.Sprintf("%04x:%04x %s", p.VendorID, p.DeviceID, address[max(0, len(address)-guidLength):])
}

// planPersistence saves the VFs as they are once the plan has run. A PF that was
// persisted once stays so, and its record follows later changes.
func (p port) planPersistence(ctx context.Context, plan *change.Plan, asked bool, mtu int) error {
	path := persist.PFPath(p.Address)
	old, err := persist.Load(path)
	if err != nil || (old == nil && !asked) {
		return err
	}
	saved := persist.PF{Address: p.Address, Card: p.card(), MTU: mtu}
	if old != nil && old.PF != nil {
		saved.MTU = cmp.Or(mtu, old.PF.MTU)
	}
	what := "the VFs of " + p.link.Name
	// This finds what stands in the way of a unit before anything is changed.
	_, shared, err := persist.Steps(ctx, path, what, persist.Record{PF: &saved})
	plan.Shared = append(plan.Shared, shared...)
	plan.Then = func(state *host.State) ([]journal.Step, error) {
		now, err := findPort(state, p.Address)
		if err != nil {
			return nil, err
		}
		saved.Count, saved.VFs = len(now.SRIOV.VFs), now.lasting()
		list, _, err := persist.Steps(ctx, path, what, persist.Record{PF: &saved})
		return list, err
	}
	return err
}

// lasting returns the VFs' settings, without what a lab or an attachment has set
// for its own time.
func (p port) lasting() map[int]vf.Settings {
	all := map[int]vf.Settings{}
	for index := range p.SRIOV.VFs {
		settings := p.facts.VFs[index]
		for _, entry := range p.state.Journal {
			if !entry.OwnedBy(change.PFOwner(p.Address)) && entry.Key == (journal.Key{Kind: steps.KindVF, Target: steps.VFTarget(p.Address, index)}) {
				var before vf.Settings
				_ = entry.Before.Decode(&before) // it was encoded from the same type
				settings = policy.Overlay(settings, before)
			}
		}
		all[index] = identity.WithoutZeros(settings)
	}
	return all
}

// Restore brings back persisted VFs, SoftRoCE devices and fixes. It runs before
// libvirt starts, so it never asks it anything. It returns its steps' summaries.
func Restore(ctx context.Context, options change.Options) (summaries []string, err error) {
	do := func(plan func(*host.State) (*change.Plan, error)) error {
		outcome, err := change.Do(ctx, nil, options, plan)
		if err == nil {
			summaries = append(summaries, outcome.Summaries()...)
		}
		return err
	}
	err = persist.Each(func(record *persist.Record) error {
		var appeared func() bool
		var plan func(*host.State) (*change.Plan, error)
		switch {
		case record.PF != nil:
			appeared = func() bool { _, _, err := vf.Netdev(record.PF.Address); return err == nil }
			plan = func(state *host.State) (*change.Plan, error) { return restorePF(state, record.PF) }
		case record.SoftRDMA != nil:
			appeared = func() bool { _, err := os.Stat("/sys/class/net/" + record.SoftRDMA.Netdev); return err == nil }
			plan = func(state *host.State) (*change.Plan, error) { return planSoftDevice(state, *record.SoftRDMA) }
		default:
			var errs []error
			for _, repair := range record.Repairs {
				errs = append(errs, do(func(state *host.State) (*change.Plan, error) { return doctor.PlanSaved(state, repair) }))
			}
			return errors.Join(errs...)
		}
		// Drivers may still be probing. Planning says what is wrong with one that never ends.
		_ = poll.Until(ctx, time.Minute, func() (bool, error) { return appeared(), nil })
		if err := do(plan); err != nil || record.PF == nil {
			return err
		}
		entries, err := journal.Read(journal.Dir)
		for _, entry := range entries {
			if pf, index, ok := steps.ParseVFTarget(entry.Memo[memoVF]); ok && pf == record.PF.Address && entry.Done {
				err = errors.Join(err, do(func(state *host.State) (*change.Plan, error) { return restoreAttached(state, entry, pf, index) }))
			}
		}
		return err
	})
	return summaries, err
}

// restoreAttached sets an attached VF up again in the attachment's own name, so
// that detaching still takes those settings back.
func restoreAttached(state *host.State, attach *journal.Entry, pf string, index int) (*change.Plan, error) {
	port, err := findPort(state, pf)
	if err != nil {
		return nil, err
	}
	var want vf.Settings
	if err := json.Unmarshal([]byte(attach.Memo[memoSettings]), &want); err != nil {
		return nil, err
	}
	return &change.Plan{Owner: attach.Owners[0], Steps: port.settingsSteps(index, port.differences(index, want, vf.Settings{}))}, nil
}

func restorePF(state *host.State, saved *persist.PF) (*change.Plan, error) {
	port, err := findPort(state, saved.Address)
	if err != nil || port.card() != saved.Card {
		return nil, problem.New(fmt.Sprintf("the card whose VFs were persisted (%s) is not at %s now, so nothing was done there", saved.Card, saved.Address),
			"run `hydra vf create --persist` for the card where it is now, and `hydra vf delete "+saved.Address+"`")
	}
	return port.planVFs(saved.Count, saved.MTU, saved.VFs)
}
