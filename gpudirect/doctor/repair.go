package doctor

import (
	"context"
	"fmt"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/journal"
	"hydra/internal/change/persist"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
)

// Repair is a change that takes effect at once, and can be undone.
type Repair struct {
	// Kind is LoadModule, BringUp or SetACS.
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Set and Clear are bits of the ACS control register.
	Set   topology.ACSFlags `json:"set,omitempty"`
	Clear topology.ACSFlags `json:"clear,omitempty"`
}

const (
	// LoadModule loads the kernel module that Target names.
	LoadModule = steps.KindModule
	// BringUp brings up the interface of the PF whose PCI address is Target.
	BringUp = steps.KindLink
	// SetACS changes ACS on the port whose PCI address is Target.
	SetACS = steps.KindACS
)

// planRepairs returns the steps of the repairs. It never lowers the isolation of a host that gives devices to VMs.
func planRepairs(state *host.State, repairs []Repair) (*change.Plan, error) {
	plan := &change.Plan{Owner: change.DoctorOwner}
	passesThrough := newExam(input{State: state}).passesThrough()
	for _, repair := range repairs {
		switch device := state.Topology.Device(repair.Target); {
		case repair.Kind == LoadModule:
			plan.Steps = append(plan.Steps, steps.Module(repair.Target))
		case repair.Kind != BringUp && repair.Kind != SetACS:
			return nil, problem.Input(fmt.Sprintf("%q is not a kind of repair", repair.Kind), "take the repairs from a report")
		case device == nil || (repair.Kind == SetACS && device.ACS == nil):
			return nil, problem.New(repair.Target+" is no longer what it was", "run `hydra doctor` again")
		case repair.Kind == BringUp:
			plan.Steps = append(plan.Steps, steps.LinkUp(device.Address, state.ShortName(device)))
		case repair.Clear != 0 && passesThrough != "":
			plan.Notes = append(plan.Notes, "ACS redirect stays on, since it isolates guests, and "+passesThrough)
		default:
			if want := (device.ACS.Enabled | repair.Set&device.ACS.Supported) &^ repair.Clear; want != device.ACS.Enabled {
				plan.Steps = append(plan.Steps, steps.ACS(device.Address, uint16(device.ACS.Enabled), uint16(want)))
			}
		}
	}
	plan.Notes = slices.Compact(plan.Notes)
	return plan, nil
}

// planPersistence adds the steps that save the plan's repairs, and earlier ones, for Restore.
// Once repairs have been persisted, later ones join them even if that is not asked for.
func planPersistence(ctx context.Context, state *host.State, plan *change.Plan, asked bool) error {
	old, err := persist.Load(persist.RepairsPath)
	if err != nil || (old == nil && !asked) {
		return err
	}
	var saved []persist.Repair
	if old != nil {
		saved = old.Repairs
	}
	var made []journal.Step
	for _, entry := range state.Journal {
		if entry.OwnedBy(change.DoctorOwner) && entry.Kind != steps.KindFile {
			made = append(made, entry.Step)
		}
	}
	for _, step := range append(made, plan.Steps...) {
		saved = slices.DeleteFunc(saved, func(r persist.Repair) bool { return r.Kind == step.Kind && r.Target == step.Target })
		saved = append(saved, savedRepair(state, step))
	}
	if len(saved) == 0 {
		return nil
	}
	list, shared, err := persist.Steps(ctx, persist.RepairsPath, "the doctor's fixes", persist.Record{Repairs: saved})
	plan.Steps, plan.Shared = append(plan.Steps, list...), shared
	return err
}

// savedRepair returns a step in the form that is kept for the next boot.
func savedRepair(state *host.State, step journal.Step) persist.Repair {
	before, _ := step.Before["control"].(float64)
	after, _ := step.After["control"].(float64)
	return persist.Repair{
		Kind:   step.Kind,
		Target: step.Target,
		Set:    uint16(after) &^ uint16(before),
		Clear:  uint16(before) &^ uint16(after),
		Model:  modelAt(state, step.Target),
	}
}

// modelAt returns the vendor and device IDs of the device at an address, or "".
func modelAt(state *host.State, address string) string {
	if device := state.Topology.Device(address); device != nil {
		return fmt.Sprintf("%04x:%04x", device.VendorID, device.DeviceID)
	}
	return ""
}

// planSaved returns the steps of a persisted repair. It fails if another model of device is at the repair's address.
func planSaved(state *host.State, saved persist.Repair) (*change.Plan, error) {
	if modelAt(state, saved.Target) != saved.Model {
		cause := fmt.Sprintf("the device that was fixed (%s) is not at %s now, so nothing was done there", saved.Model, saved.Target)
		return nil, problem.New(cause, "run `hydra doctor --undo`, and then `hydra doctor --fix --persist`")
	}
	repair := Repair{Kind: saved.Kind, Target: saved.Target, Set: topology.ACSFlags(saved.Set), Clear: topology.ACSFlags(saved.Clear)}
	return planRepairs(state, []Repair{repair})
}
