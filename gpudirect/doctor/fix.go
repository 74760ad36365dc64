package doctor

import (
	"context"
	"errors"

	"hydra/internal/change"
	"hydra/internal/change/persist"
	"hydra/internal/host"
	"hydra/vm"
)

// FixOptions apply to Fix, Undo and Restore.
type FixOptions struct {
	// DryRun finds what would change, and changes nothing.
	DryRun bool
	// Persist makes Fix apply the repairs again at every boot, until they are undone.
	Persist bool
	// Progress, if set, is told of each step as it starts and when it is finished.
	Progress func(message string, finished bool)
}

// Outcome is what was changed or, in a dry run, would be.
type Outcome struct {
	Schema int    `json:"schema"`
	DryRun bool   `json:"dry_run"`
	Steps  []Step `json:"steps"`
	// Notes say what was left as it is, and why.
	Notes []string `json:"notes"`
}

// Step is one change to the host.
type Step struct {
	Kind    string `json:"kind"`
	Target  string `json:"target"`
	Summary string `json:"summary"`
	// Undo is the summary of taking the step back.
	Undo   string         `json:"undo"`
	Before map[string]any `json:"before"`
	After  map[string]any `json:"after"`
}

// Fix applies repairs from a report on this host. It needs root, takes hydra's lock and journals each
// step. If one step fails, it takes back the others. It never clears an ACS bit on a host that gives
// devices to VMs, and says so in a note.
func Fix(ctx context.Context, repairs []Repair, options FixOptions) (*Outcome, error) {
	return options.do(ctx, func(state *host.State) (*change.Plan, error) {
		plan, err := planRepairs(state, repairs)
		if err != nil {
			return nil, err
		}
		return plan, planPersistence(ctx, state, plan, options.Persist)
	})
}

// Undo takes back every repair that Fix has applied to this host, and their persistence. It needs root.
func Undo(ctx context.Context, options FixOptions) (*Outcome, error) {
	return options.do(ctx, func(*host.State) (*change.Plan, error) {
		return &change.Plan{Owner: change.DoctorOwner, Release: true}, nil
	})
}

// Restore applies the persisted repairs again. It needs root, and never asks libvirt, which has not started
// when this runs at boot. A repair that fails does not stop the others, so the outcome is set even beside an error.
func Restore(ctx context.Context, options FixOptions) (*Outcome, error) {
	outcome := options.newOutcome()
	record, err := persist.Load(persist.RepairsPath)
	if record == nil {
		return outcome, err
	}
	var errs []error
	for _, saved := range record.Repairs {
		plan := func(state *host.State) (*change.Plan, error) { return planSaved(state, saved) }
		done, err := change.Do(ctx, nil, options.forChange(), plan)
		if err == nil {
			outcome.add(done)
		}
		errs = append(errs, err)
	}
	return outcome, errors.Join(errs...)
}

// do plans and applies a change, with a connection to libvirt if the host has one.
func (o FixOptions) do(ctx context.Context, plan func(*host.State) (*change.Plan, error)) (*Outcome, error) {
	var conn *vm.Conn
	if vm.Available() {
		var err error
		if conn, err = vm.Connect(ctx); err != nil {
			return nil, err
		}
		defer conn.Close()
	}
	done, err := change.Do(ctx, conn, o.forChange(), plan)
	if err != nil {
		return nil, err
	}
	outcome := o.newOutcome()
	outcome.add(done)
	return outcome, nil
}

func (o FixOptions) forChange() change.Options {
	return change.Options{DryRun: o.DryRun, Report: change.ReportTo(o.Progress)}
}

func (o FixOptions) newOutcome() *Outcome {
	return &Outcome{Schema: 1, DryRun: o.DryRun, Steps: []Step{}, Notes: []string{}}
}

func (o *Outcome) add(done *change.Outcome) {
	for _, s := range done.Steps {
		o.Steps = append(o.Steps, Step{Kind: s.Kind, Target: s.Target, Summary: s.Summary, Undo: s.Undo, Before: s.Before, After: s.After})
	}
	o.Notes = append(o.Notes, done.Notes...)
}
