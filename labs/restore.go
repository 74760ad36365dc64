package labs

import (
	"context"
	"errors"

	"hydra/gpudirect/doctor"
	"hydra/internal/change/persist"
	"hydra/vf/manage"
)

// RestoreDevices brings back the VFs, SoftRoCE devices and doctor's fixes that were
// persisted. It is meant to run at boot before libvirt starts, and Restore after it.
//
// One that fails does not hold up the others. It returns the steps that it made, even with an error.
func RestoreDevices(ctx context.Context, options Options) ([]Step, error) {
	progress := func(message string, finished bool) { options.report(Event{Message: message, Finished: finished}) }
	common := manage.Options{DryRun: options.DryRun, Progress: progress}
	devices, err := manage.Restore(ctx, common)
	made := devices.Steps
	// manage.Restore has reported any record that cannot be read, that of the repairs too.
	if record, _ := persist.Load(persist.RepairsPath); record != nil {
		repairs, repairErr := doctor.Restore(ctx, common)
		made, err = append(made, repairs.Steps...), errors.Join(err, repairErr)
	}
	var steps []Step
	for _, step := range made {
		steps = append(steps, Step{Kind: step.Kind, Target: step.Target, Summary: step.Summary, Before: step.Before, After: step.After})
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
		lab, err := loadPersisted(*record.Lab)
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
