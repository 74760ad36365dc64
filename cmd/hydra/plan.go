package main

import (
	"cmp"
	"context"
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
	parallelFlag(cmd)
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		plan, err := from.plan(cmd, args[0])
		if err != nil {
			return err
		}
		return writePlan(cmd.OutOrStdout(), *output, plan)
	}
	return cmd
}

// plan loads a lab file, and plans it for the capture, for the lab's hosts or for this host.
func (s *source) plan(cmd *cobra.Command, file string) (*labs.Plan, error) {
	lab, err := labs.Load(file)
	if err != nil {
		return nil, err
	}
	if s.isLive() && len(lab.Hosts()) > 0 {
		return withCluster(cmd, lab, everyHost, func(c *labs.Cluster) (*labs.Plan, error) { return c.Plan(cmd.Context()) })
	}
	return s.planLab(cmd.Context(), lab, s.stdin(cmd))
}

func (s *source) planLab(ctx context.Context, lab *labs.Lab, stdin io.Reader) (*labs.Plan, error) {
	if s.isLive() {
		return lab.Plan(ctx)
	}
	return lab.PlanFrom(s.path, stdin)
}

func writePlan(w io.Writer, format string, plan *labs.Plan) error {
	if format == "json" {
		return writeJSON(w, plan)
	}
	writePlacement(w, plan)
	fmt.Fprintln(w, "\nWhy:")
	for _, placement := range plan.Placement {
		owner := cmp.Or(placement.VM, placement.Host)
		device := cmp.Or(placement.Interface, placement.GPU, placement.Network)
		fmt.Fprintf(w, "  %s %s: %s\n", owner, device, placement.Reason)
	}
	fmt.Fprintln(w)
	writeSummaries(w, summariesOf(plan.Steps))
	for _, disruption := range plan.Disruptions {
		fmt.Fprintln(w, "up will ask before it goes on to", disruption)
	}
	return nil
}
