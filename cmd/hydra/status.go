package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"hydra/labs"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [LAB]",
		Short: "Show a lab's VMs and their RDMA devices, or those of every lab",
		Long: "Show a lab's VMs and their RDMA devices, or those of every lab.\n\n" +
			"LAB is its file or its name. Given the file, it also shows what differs from it.",
		Example: "  sudo hydra status\n  sudo hydra status vf-pair.yaml -o json",
		Args:    cobra.MaximumNArgs(1),
	}
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := statusOf(cmd.Context(), args)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if *output == "json" {
			return writeJSON(out, report)
		}
		if len(report.Labs) == 0 {
			fmt.Fprintln(out, "There is no lab on this host.")
		}
		for i, lab := range report.Labs {
			if i > 0 {
				fmt.Fprintln(out)
			}
			writeLabStatus(out, lab)
		}
		return nil
	}
	return cmd
}

func statusOf(ctx context.Context, args []string) (*labs.Report, error) {
	if len(args) == 0 {
		return labs.Status(ctx, "")
	}
	name, lab, err := resolveLab(args[0])
	if err != nil {
		return nil, err
	}
	if lab == nil {
		return labs.Status(ctx, name)
	}
	return lab.Status(ctx)
}

func writeLabStatus(w io.Writer, lab labs.LabStatus) {
	fmt.Fprintf(w, "%s is %s.\n", lab.Name, lab.State)
	var rows [][]string
	var problems []string
	for _, machine := range lab.VMs {
		for _, nic := range machine.NICs {
			rows = append(rows, slices.Concat([]string{machine.Name, machine.State}, placementCells(nic.Placement), []string{nic.RDMADevice, machine.Management}))
			if !nic.Ready {
				problems = append(problems, machine.Name+": "+nic.Problem)
			}
		}
	}
	if len(rows) > 0 {
		writeTable(w, slices.Concat([]string{"VM", "STATE"}, placementHeader, []string{"IN GUEST", "SSH"}), rows)
	}
	for _, line := range append(slices.Compact(problems), lab.Drift...) {
		fmt.Fprintln(w, line)
	}
}
