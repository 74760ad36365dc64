package labs

import (
	"context"

	"hydra/internal/guest"
	"hydra/internal/persist"
	"hydra/labs/internal/labfile"
	"hydra/labs/internal/planner"
)

// planPersistence adds the steps that save the lab for the next boot. A lab that
// was persisted once stays so, with its latest file.
func (l *Lab) planPersistence(ctx context.Context, plan *planner.Plan, setups map[string]guest.Setup, asked bool) error {
	path := persist.LabPath(l.Name())
	if l.restored != nil || (!asked && !persist.Has(path)) {
		return nil
	}
	saved := persist.Record{Lab: &persist.Lab{Name: l.Name(), Dir: l.file.Dir, Home: l.file.Home, File: l.file.Text, Setups: setups}}
	steps, shared, err := persist.Steps(ctx, path, "the lab", saved)
	plan.Steps, plan.Shared = append(plan.Steps, steps...), append(plan.Shared, shared...)
	return err
}

// Restore brings up every lab that was persisted. One that fails does not hold
// up the others.
func Restore(ctx context.Context, options Options) ([]*Plan, error) {
	var plans []*Plan
	err := persist.Each(func(record *persist.Record) error {
		if record.Lab == nil {
			return nil
		}
		file, err := labfile.Parse(persist.LabPath(record.Lab.Name), record.Lab.File)
		if err != nil {
			return err
		}
		file.Dir, file.Home = record.Lab.Dir, record.Lab.Home
		plan, err := (&Lab{file: file, restored: record.Lab}).Up(ctx, options)
		if err == nil {
			plans = append(plans, plan)
		}
		return err
	})
	return plans, err
}
