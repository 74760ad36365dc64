package labs

import (
	"context"
	"errors"

	"hydra/gpudirect/doctor"
	"hydra/internal/change"
	"hydra/internal/change/persist"
	"hydra/internal/host"
	"hydra/vf/manage"
)

// RestoreDevices brings back the VFs, SoftRoCE devices and doctor's fixes that were
// persisted. It is meant to run at boot before libvirt starts, and Restore after it.
//
// One that fails does not hold up the others. It returns the steps that it made, even with an error.
func RestoreDevices(ctx context.Context, options Options) ([]Step, error) {
	progress := func(message string, finished bool) { options.report(Event{Message: message, Finished: finished}) }
	devices, err := manage.Restore(ctx, manage.Options{DryRun: options.DryRun, Progress: progress})
	var steps []Step
	for _, step := range devices.Steps {
		steps = append(steps, Step{Kind: step.Kind, Target: step.Target, Summary: step.Summary, Before: step.Before, After: step.After})
	}
	record, _ := persist.Load(persist.RepairsPath)
	if record == nil {
		return steps, err
	}
	for _, repair := range record.Repairs {
		outcome, repairErr := change.Do(ctx, nil, change.Options{DryRun: options.DryRun, Report: change.ReportTo(progress)},
			func(state *host.State) (*change.Plan, error) { return doctor.PlanSaved(state, repair) })
		if repairErr != nil {
			err = errors.Join(err, repairErr)
			continue
		}
		for _, step := range outcome.Steps {
			steps = append(steps, stepOf(step))
		}
	}
	return steps, err
}

// Restore brings up every lab that was persisted. One that fails does not hold
// up the others.
func Restore(ctx context.Context, options Options) ([]*Plan, error) {
	var plans []*Plan
	err := persist.Each(func(record *persist.Record) error {
		if record.Lab == nil {
			return nil
		}
		lab, err := loadStored(record.Lab)
		if err != nil {
			return err
		}
		lab.atBoot = true
		plan, err := lab.Up(ctx, options)
		if err == nil {
			plans = append(plans, plan)
		}
		return err
	})
	return plans, err
}
