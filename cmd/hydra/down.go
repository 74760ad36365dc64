package main

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"hydra/labs"
)

func newDownCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down LAB",
		Short: "Put the host back as it was before a lab",
		Long: "Put the host back as it was before a lab. LAB is its file or its name.\n\n" +
			"The VMs' disks are kept for the next up, unless --purge is given.",
		Example: "  sudo hydra down vf-pair.yaml\n  sudo hydra down vf-pair --purge",
		Args:    cobra.ExactArgs(1),
	}
	var options labs.Options
	output := outputFlag(cmd, "text", "json")
	dryRunFlag(cmd, &options.DryRun)
	cmd.Flags().BoolVar(&options.Purge, "purge", false, "delete the VMs' disks too")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, _, err := resolveLab(args[0])
		if err != nil {
			return err
		}
		teardown, err := withProgress(cmd, options, func(options labs.Options) (*labs.Teardown, error) {
			return labs.Down(cmd.Context(), name, options)
		})
		if err != nil {
			return err
		}
		if *output == "json" {
			return writeJSON(cmd.OutOrStdout(), teardown)
		}
		writeTeardown(cmd.OutOrStdout(), teardown, options.DryRun)
		return nil
	}
	return cmd
}

func writeTeardown(w io.Writer, teardown *labs.Teardown, dryRun bool) {
	switch {
	case dryRun:
		writeSummaries(w, summariesOf(teardown.Steps))
	case len(teardown.Steps) == 0:
		fmt.Fprintf(w, "No lab named %s is up; nothing changed.\n", teardown.Lab)
	default:
		fmt.Fprintf(w, "%s is down.\n", teardown.Lab)
	}
	if len(teardown.Kept) > 0 {
		fmt.Fprintf(w, "Its disks are kept in %s; `hydra down %s --purge` deletes them.\n", filepath.Dir(teardown.Kept[0]), teardown.Lab)
	}
}
