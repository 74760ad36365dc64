package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"hydra/labs"
)

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan LAB",
		Short:   "Show where a lab's VMs would go and what would change",
		Example: "  sudo hydra plan vf-pair.yaml\n  hydra plan vf-pair.yaml --from host.snapshot",
		Args:    cobra.ExactArgs(1),
	}
	from := fromFlag(cmd)
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		lab, err := labs.Load(args[0])
		if err != nil {
			return err
		}
		var plan *labs.Plan
		if from.isLive() {
			plan, err = lab.Plan(cmd.Context())
		} else {
			plan, err = lab.PlanFrom(from.path, from.stdin(cmd))
		}
		if err != nil {
			return err
		}
		return writePlan(cmd.OutOrStdout(), *output, plan)
	}
	return cmd
}

func writePlan(w io.Writer, format string, plan *labs.Plan) error {
	if format == "json" {
		return writeJSON(w, plan)
	}
	writePlacement(w, plan)
	fmt.Fprintln(w)
	writeSummaries(w, summariesOf(plan.Steps))
	return nil
}
