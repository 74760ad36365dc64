package pf

import (
	"maps"

	"hydra/internal/change/identity"
	"hydra/internal/change/journal"
	"hydra/internal/change/policy"
	"hydra/internal/change/steps"
	"hydra/vf"
)

// Each of these methods returns no step if the host is as wanted already.

// BringUp returns the step that brings the PF's link up. The PF must have an interface.
func (p Port) BringUp() []journal.Step {
	if p.Link.Up {
		return nil
	}
	return []journal.Step{steps.LinkUp(p.Address, p.ShortName)}
}

// SetCount returns the step that gives the PF this many VFs.
func (p Port) SetCount(count int, setup steps.NewVFs) []journal.Step {
	if count == len(p.VFs()) {
		return nil
	}
	return []journal.Step{steps.Count(p.Address, p.ShortName, len(p.VFs()), count, setup)}
}

// BindVFIO returns the step that takes a VF from the host's driver. The VF need not exist yet.
func (p Port) BindVFIO(index int) []journal.Step {
	driver := ""
	if index < len(p.VFs()) {
		driver = p.VFs()[index].Driver
	}
	if vf.IsVFIO(driver) {
		return nil
	}
	return []journal.Step{steps.BindVFIO(steps.VFTarget(p.Address, index), p.VFName(index), driver)}
}

// Configure returns the step that gives a VF these settings. The VF need not exist yet.
func (p Port) Configure(index int, want vf.Settings) []journal.Step {
	have, known := p.Settings(index)
	if lacking(have, want) == (vf.Settings{}) {
		return nil
	}
	before := &have
	if !known {
		before = nil
	}
	return []journal.Step{steps.Settings(p.Address, index, p.VFName(index), before, want)}
}

// Settings returns a VF's present settings, and whether they are known.
func (p Port) Settings(index int) (vf.Settings, bool) {
	if p.Facts == nil {
		return vf.Settings{}, false
	}
	settings, known := p.Facts.VFs[index]
	return settings, known
}

// Changes returns the settings that must be written for a VF to be as wanted.
// A VF that would be left with no MAC or GUID gets the one in fallback.
func (p Port) Changes(index int, want, fallback vf.Settings) vf.Settings {
	have, _ := p.Settings(index)
	return lacking(have, policy.Overlay(fallback, identity.WithoutZeros(policy.Applied(have, want))))
}

// lacking returns the part of want that differs from have.
func lacking(have, want vf.Settings) vf.Settings {
	current, needed := journal.ValueOf(have), journal.ValueOf(want)
	maps.DeleteFunc(needed, func(field string, value any) bool { return current[field] == value })
	var settings vf.Settings
	_ = needed.Decode(&settings) // it was encoded from the same type
	return settings
}
