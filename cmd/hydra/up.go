package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/progress"
	"hydra/cmd/hydra/internal/screen"
	"hydra/labs"
)

func newUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up LAB",
		Short: "Create a lab's VFs and VMs, and wait until every guest has RDMA",
		Long: "Create a lab's VFs and VMs, and wait until every guest has RDMA.\n\n" +
			"It changes only what differs from the lab file, and asks before it restarts or removes a VM.\n" +
			"If anything fails, this run's changes are undone. For a lab that names its hosts, run it as the user who can ssh to them.",
		Example: "  sudo hydra up vf-pair.yaml\n  hydra up cluster.yaml",
		Args:    cobra.ExactArgs(1),
	}
	options := labs.Options{Program: ownProgram}
	yes := cmd.Flags().BoolP("yes", "y", false, "restart or remove VMs without asking")
	output := outputFlag(cmd, "text", "json")
	dryRunFlag(cmd, &options.DryRun)
	persistFlag(cmd, &options.Persist)
	cmd.Flags().DurationVar(&options.BootTimeout, "timeout", 5*time.Minute, "how long to wait for the guests")
	cmd.Flags().BoolVar(&options.NoWait, "no-wait", false, "return once the VMs are started, without checking their guests")
	parallelFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if options.BootTimeout <= 0 {
			return withHelpHint(cmd, errors.New("--timeout must be longer than zero, such as 10m"))
		}
		lab, err := labs.Load(args[0])
		if err != nil {
			return err
		}
		up := lab.Up
		if len(lab.Hosts()) > 0 {
			cluster, err := connect(cmd, lab, everyHost)
			if err != nil {
				return err
			}
			defer cluster.Close()
			up = cluster.Up
		}
		display := progress.New(cmd.ErrOrStderr())
		options.Progress = func(event labs.Event) { progressTo(display)(event) }
		if *yes {
			options.Confirm = func([]string) error { return nil }
		} else if screen.IsTerminal(cmd.InOrStdin()) {
			options.Confirm = func(disruptions []string) error {
				// A live display would draw over the question.
				display.Close()
				defer func() { display = progress.New(cmd.ErrOrStderr()) }()
				cmd.PrintErrf("To apply the file, hydra must\n  %s\n", strings.Join(disruptions, "\n  "))
				return goOn(cmd)
			}
		}
		plan, err := up(cmd.Context(), options)
		display.Close()
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if options.DryRun || *output == "json" {
			return writePlan(out, *output, plan)
		}
		switch {
		case options.NoWait:
			fmt.Fprintf(out, "%s is started; `hydra status` shows when its guests are ready.\n", plan.Lab)
		case len(plan.Steps) == 0:
			fmt.Fprintf(out, "%s is up; nothing changed.\n", plan.Lab)
		default:
			fmt.Fprintf(out, "%s is up.\n", plan.Lab)
		}
		writePlacement(out, plan)
		return nil
	}
	return cmd
}
