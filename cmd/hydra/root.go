package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hydra/internal/problem"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "hydra",
		Short:         "Build GPU and RDMA labs on plain libvirt, and measure them",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newTopoCommand(), newSnapshotCommand(), newDoctorCommand(), newNVMLCommand())
	root.AddCommand(newInitCommand(), newPlanCommand(), newUpCommand(), newStatusCommand(), newVerifyCommand(), newDownCommand())
	root.AddCommand(newProbeCommand(), newBenchCommand(), newHelperCommand(), newAgentCommand())
	root.AddCommand(newVFCommand(), newVMCommand(), newSoftRoCECommand(), newRestoreCommand())
	root.SetFlagErrorFunc(withHelpHint)
	markUsageErrors(root)
	return root
}

// markUsageErrors makes wrong arguments and unknown subcommands exit as bad
// input; cobra alone would print the help of a command group and succeed.
func markUsageErrors(cmd *cobra.Command) {
	if cmd.HasSubCommands() {
		cmd.Args = noUnknownSubcommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error { return withHelpHint(cmd, check(cmd, args)) }
	}
	for _, child := range cmd.Commands() {
		markUsageErrors(child)
	}
}

func noUnknownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func withHelpHint(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return problem.Input(err.Error(), fmt.Sprintf("usage is `%s`; see `%s --help`", cmd.UseLine(), cmd.CommandPath()))
}

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "WORD" }

func (c *choice) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// outputFlag adds -o to cmd. The first format is the default.
func outputFlag(cmd *cobra.Command, formats ...string) *string {
	flag := &choice{value: formats[0], allowed: formats}
	cmd.Flags().VarP(flag, "output", "o", "output format: "+strings.Join(formats, ", "))
	return &flag.value
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
