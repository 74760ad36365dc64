package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"hydra/labs"
)

func newUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up LAB",
		Short: "Create a lab's VFs and VMs, and wait until every guest has RDMA",
		Long: "Create a lab's VFs and VMs, and wait until every guest has RDMA.\n\n" +
			"It changes only what differs from the lab file. If anything fails, this run's changes are undone.",
		Example: "  sudo hydra up vf-pair.yaml",
		Args:    cobra.ExactArgs(1),
	}
	var options labs.Options
	output := outputFlag(cmd, "text", "json")
	dryRunFlag(cmd, &options.DryRun)
	persistFlag(cmd, &options.Persist)
	cmd.Flags().DurationVar(&options.BootTimeout, "timeout", 5*time.Minute, "how long to wait for the guests")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if options.BootTimeout <= 0 {
			return withHelpHint(cmd, errors.New("--timeout must be longer than zero, such as 10m"))
		}
		lab, err := labs.Load(args[0])
		if err != nil {
			return err
		}
		plan, err := withProgress(cmd, options, func(options labs.Options) (*labs.Plan, error) { return lab.Up(cmd.Context(), options) })
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if options.DryRun || *output == "json" {
			return writePlan(out, *output, plan)
		}
		if len(plan.Steps) == 0 {
			fmt.Fprintf(out, "%s is up; nothing changed.\n", plan.Lab)
		} else {
			fmt.Fprintf(out, "%s is up.\n", plan.Lab)
		}
		writePlacement(out, plan)
		return nil
	}
	return cmd
}
