package main

import (
	"time"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/progress"
	"hydra/internal/change"
	"hydra/internal/host"
	"hydra/labs"
	"hydra/vf/manage"
)

// A host that has just booted is busy, and nobody is waiting at a prompt.
const bootTimeoutAtRestore = 20 * time.Minute

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "restore devices|labs",
		Short:     "Bring back what was persisted; hydra's systemd units run this at boot",
		Example:   "  sudo hydra restore devices",
		ValidArgs: []string{"devices", "labs"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
	}
	var dryRun bool
	dryRunFlag(cmd, &dryRun)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := host.RequireRoot("restore anything"); err != nil {
			return err
		}
		display := progress.New(cmd.ErrOrStderr())
		var summaries []string
		var err error
		if args[0] == "devices" {
			summaries, err = manage.Restore(cmd.Context(), change.Options{DryRun: dryRun, Report: display.Report})
		} else {
			var plans []*labs.Plan
			plans, err = labs.Restore(cmd.Context(), labs.Options{DryRun: dryRun, Program: ownProgram, BootTimeout: bootTimeoutAtRestore, Progress: progressTo(display)})
			for _, plan := range plans {
				summaries = append(summaries, summariesOf(plan.Steps)...)
			}
		}
		display.Close()
		if dryRun {
			writeSummaries(cmd.OutOrStdout(), summaries)
		}
		return err
	}
	return cmd
}
