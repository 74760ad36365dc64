package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"hydra/gpudirect"
	"hydra/internal/problem"
	"hydra/labs"
)

func newVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify LAB",
		Short:   "Measure RDMA bandwidth between a lab's guests",
		Long:    "Measure RDMA bandwidth between a lab's guests with perftest. LAB is its file or its name.",
		Example: "  sudo hydra verify vf-pair.yaml",
		Args:    cobra.ExactArgs(1),
	}
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, _, err := resolveLab(args[0])
		if err != nil {
			return err
		}
		verification, err := withProgress(cmd, labs.Options{}, func(options labs.Options) (*labs.Verification, error) {
			return labs.Verify(cmd.Context(), name, options)
		})
		if err != nil {
			return err
		}
		if *output == "json" {
			err = writeJSON(cmd.OutOrStdout(), verification)
		} else {
			writeVerification(cmd.OutOrStdout(), verification)
		}
		if verification.Failed() {
			return errors.New("RDMA does not work everywhere in " + name)
		}
		return err
	}
	return cmd
}

var verdictMeanings = map[gpudirect.Verdict]string{
	gpudirect.SoftRoCE:   "softroce: RDMA in software, through host memory. It is not GPUDirect.",
	gpudirect.HostMemory: "host-memory: RDMA in the NICs, through host memory. GPU memory was not tested.",
}

func writeVerification(w io.Writer, verification *labs.Verification) {
	var rows [][]string
	var footnotes []string
	explained := map[gpudirect.Verdict]bool{}
	for _, m := range verification.Results {
		var bandwidth string
		if m.Gbps != nil {
			bandwidth = formatGbps(*m.Gbps)
		}
		network := m.Network
		if m.Rail > 0 {
			network += " rail " + strconv.Itoa(m.Rail)
		}
		rows = append(rows, []string{m.From, m.To, network, transportNames[m.Transport], bandwidth, string(m.Verdict)})
		if m.Cause != "" {
			footnotes = append(footnotes, problem.New(fmt.Sprintf("%s on %s: %s", m.From, network, m.Cause), m.Fix).Error())
		} else if !explained[m.Verdict] {
			explained[m.Verdict] = true
			footnotes = append(footnotes, verdictMeanings[m.Verdict])
		}
	}
	writeTable(w, []string{"FROM", "TO", "NETWORK", "TRANSPORT", "RDMA WRITE", "VERDICT"}, rows)
	for _, footnote := range footnotes {
		fmt.Fprintln(w, footnote)
	}
}

// formatGbps keeps three digits of a slow link's figure.
func formatGbps(gbps float64) string {
	if gbps < 1 {
		return strconv.FormatFloat(gbps, 'g', 3, 64) + " Gb/s"
	}
	return strconv.FormatFloat(gbps, 'f', 2, 64) + " Gb/s"
}
