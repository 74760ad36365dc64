package main

import (
	"github.com/spf13/cobra"

	"hydra/gpudirect"
	"hydra/internal/host/software"
)

// newNVMLCommand returns the child's side of software.AskNVML.
func newNVMLCommand() *cobra.Command {
	return &cobra.Command{
		Use:    software.NVMLCommand,
		Hidden: true,
		RunE: func(cmd *cobra.Command, addresses []string) error {
			return writeJSON(cmd.OutOrStdout(), gpudirect.ReadNVML(cmd.Context(), addresses))
		},
	}
}
