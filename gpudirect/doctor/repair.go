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
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Set and Clear are bits of the ACS control register.
	Set   topology.ACSFlags `json:"set,omitempty"`
	Clear topology.ACSFlags `json:"clear,omitempty"`
}

// The kinds of repair.
const (
	LoadModule = steps.KindModule
	BringUp    = steps.KindLink
	SetACS     = steps.KindACS
)

// Repairs returns those of every finding.
func (r *Report) Repairs() (repairs []Repair) {
	for _, finding := range r.Findings {
		repairs = append(repairs, finding.Repairs...)
	}
	return repairs
}

// PlanRepairs leaves out what is so already.
func PlanRepairs(state *host.State, repairs []Repair) (*change.Plan, error) {
	plan := &change.Plan{Owner: change.DoctorOwner}
	passesThrough := newExam(Input{State: state}).passesThrough()
	for _, repair := range repairs {
		if repair.Kind == LoadModule {
			plan.Steps = append(plan.Steps, steps.Module(repair.Target))
			continue
		}
		switch device := state.Topology.Device(repair.Target); {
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

// Persist adds the steps that make the plan's repairs, and earlier ones, again at
// every boot. Repairs that were persisted once stay so, and later ones join them.
func Persist(ctx context.Context, state *host.State, plan *change.Plan, asked bool) error {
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
		before, _ := step.Before["control"].(float64)
		after, _ := step.After["control"].(float64)
		repair := persist.Repair{Kind: step.Kind, Target: step.Target, Set: uint16(after) &^ uint16(before), Clear: uint16(before) &^ uint16(after), Model: modelAt(state, step.Target)}
		saved = append(slices.DeleteFunc(saved, func(r persist.Repair) bool { return r.Kind == step.Kind && r.Target == step.Target }), repair)
	}
	if len(saved) == 0 {
		return nil
	}
	list, shared, err := persist.Steps(ctx, persist.RepairsPath, "the doctor's fixes", persist.Record{Repairs: saved})
	plan.Steps, plan.Shared = append(plan.Steps, list...), shared
	return err
}

func modelAt(state *host.State, address string) string {
	if device := state.Topology.Device(address); device != nil {
		return fmt.Sprintf("%04x:%04x", device.VendorID, device.DeviceID)
	}
	return ""
}

// PlanSaved makes a persisted repair again, unless another device is at its address.
func PlanSaved(state *host.State, saved persist.Repair) (*change.Plan, error) {
	if modelAt(state, saved.Target) != saved.Model {
		return nil, problem.New(fmt.Sprintf("the device that was fixed (%s) is not at %s now, so nothing was done there", saved.Model, saved.Target),
			"run `hydra doctor --undo`, and then `hydra doctor --fix --persist`")
	}
	return PlanRepairs(state, []Repair{{Kind: saved.Kind, Target: saved.Target, Set: topology.ACSFlags(saved.Set), Clear: topology.ACSFlags(saved.Clear)}})
}

// PlanUndo takes back every repair, and its persistence.
func PlanUndo(*host.State) (*change.Plan, error) {
	return &change.Plan{Owner: change.DoctorOwner, Release: true}, nil
}
