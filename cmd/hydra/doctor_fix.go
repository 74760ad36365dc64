package main

import (
	"hydra/cmd/hydra/internal/screen"
	"hydra/gpudirect/doctor"
	"hydra/vf/manage"
)

// applyFixes shows the steps of a report's repairs and, if the user agrees, applies them.
// It writes to stderr, since the command's result is the report that follows.
func (d *doctorCommand) applyFixes(report *doctor.Report) (changed bool, err error) {
	options := doctor.FixOptions{Options: manage.Options{DryRun: true}, Persist: d.persist}
	fix := func() (*manage.Result, error) { return doctor.Fix(d.cmd.Context(), report.Repairs(), options) }
	preview, err := fix()
	if err != nil {
		return false, err
	}
	writeSummaries(d.cmd.ErrOrStderr(), summariesIn(preview))
	writeNotes(d.cmd.ErrOrStderr(), preview.Notes)
	if len(preview.Steps) == 0 || d.dryRun {
		return false, nil
	}
	if !d.yes && screen.IsTerminal(d.cmd.InOrStdin()) {
		if err := goOn(d.cmd); err != nil {
			return false, err
		}
	}
	_, err = d.changer().perform(&options.Options, fix)
	if err != nil {
		return false, err
	}
	d.cmd.PrintErrln("Done; `hydra doctor --undo` takes it back.")
	return true, nil
}

func (d *doctorCommand) undoFixes() error {
	var options manage.Options
	return d.changer().do(&options, func() (*manage.Result, error) { return doctor.Undo(d.cmd.Context(), options) })
}

func (d *doctorCommand) changer() *changer {
	return &changer{cmd: d.cmd, output: d.output, dryRun: d.dryRun}
}
