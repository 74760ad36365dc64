package main

import (
	"fmt"

	"hydra/cmd/hydra/internal/progress"
	"hydra/gpudirect/doctor"
	"hydra/internal/base/text"
)

// applyFixes shows the steps of a report's repairs and, if the user agrees, applies them.
// It writes to stderr, since the command's result is the report that follows.
func (d *doctorCommand) applyFixes(report *doctor.Report) (changed bool, err error) {
	preview, err := doctor.Fix(d.cmd.Context(), report.Repairs(), doctor.FixOptions{DryRun: true, Persist: d.persist})
	if err != nil {
		return false, err
	}
	writeSummaries(d.cmd.ErrOrStderr(), fixSummaries(preview))
	writeNotes(d.cmd.ErrOrStderr(), preview.Notes)
	if len(preview.Steps) == 0 || d.dryRun {
		return false, nil
	}
	if !d.yes && isTerminalStream(d.cmd.InOrStdin()) {
		if err := goOn(d.cmd); err != nil {
			return false, err
		}
	}
	display := progress.New(d.cmd.ErrOrStderr())
	_, err = doctor.Fix(d.cmd.Context(), report.Repairs(), d.fixOptions(display))
	display.Close()
	if err != nil {
		return false, err
	}
	d.cmd.PrintErrln("Done; `hydra doctor --undo` takes it back.")
	return true, nil
}

func (d *doctorCommand) undoFixes() error {
	display := progress.New(d.cmd.ErrOrStderr())
	outcome, err := doctor.Undo(d.cmd.Context(), d.fixOptions(display))
	display.Close()
	if err != nil {
		return err
	}
	out := d.cmd.OutOrStdout()
	switch {
	case *d.output == "json":
		return writeJSON(out, outcome)
	case outcome.DryRun || len(outcome.Steps) == 0:
		writeSummaries(out, fixSummaries(outcome))
	default:
		fmt.Fprintf(out, "Done in %s.\n", text.Count(len(outcome.Steps), "step"))
	}
	writeNotes(out, outcome.Notes)
	return nil
}

func (d *doctorCommand) fixOptions(display *progress.Display) doctor.FixOptions {
	report := func(message string, finished bool) { display.Report("", message, finished) }
	return doctor.FixOptions{DryRun: d.dryRun, Persist: d.persist, Progress: report}
}

func fixSummaries(outcome *doctor.Outcome) (summaries []string) {
	for _, step := range outcome.Steps {
		summaries = append(summaries, step.Summary)
	}
	return summaries
}
