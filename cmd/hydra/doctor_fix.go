package main

import (
	"hydra/gpudirect/doctor"
	"hydra/internal/change"
	"hydra/internal/host"
	"hydra/vm"
)

// applyFixes talks on stderr, since the result is the report that follows.
func (d *doctorCommand) applyFixes(report *doctor.Report) (changed bool, err error) {
	plan := func(state *host.State) (*change.Plan, error) {
		plan, err := doctor.PlanRepairs(state, report.Repairs())
		if err != nil {
			return nil, err
		}
		return plan, doctor.Persist(d.cmd.Context(), state, plan, d.persist)
	}
	err = withAnyLibvirt(d.cmd.Context(), func(conn *vm.Conn) error {
		preview, err := change.Do(d.cmd.Context(), conn, change.Options{DryRun: true}, plan)
		if err != nil {
			return err
		}
		writeSummaries(d.cmd.ErrOrStderr(), preview.Summaries())
		writeNotes(d.cmd.ErrOrStderr(), preview.Notes)
		if len(preview.Steps) == 0 || d.options.DryRun {
			return nil
		}
		if !d.yes && isTerminalStream(d.cmd.InOrStdin()) {
			if err := goOn(d.cmd); err != nil {
				return err
			}
		}
		if _, err = d.apply(conn, plan); err == nil {
			changed = true
			d.cmd.PrintErrln("Done; `hydra doctor --undo` takes it back.")
		}
		return err
	})
	return changed, err
}

func (d *doctorCommand) undoFixes() error {
	return withAnyLibvirt(d.cmd.Context(), func(conn *vm.Conn) error { return d.changer.run(conn, doctor.PlanUndo) })
}
