package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a shell's completion script",
		Long: "Print a shell's completion script. " +
			"It completes commands and flags, and this host's PFs, GPUs, interfaces, VMs and labs.",
		Example:   "  source <(hydra completion bash)\n  hydra completion fish > ~/.config/fish/completions/hydra.fish",
		ValidArgs: []string{"bash", "zsh", "fish"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return writeCompletion(cmd.OutOrStdout(), cmd.Root(), args[0])
		},
	}
}

func writeCompletion(w io.Writer, root *cobra.Command, shell string) error {
	switch shell {
	case "bash":
		return root.GenBashCompletionV2(w, true)
	case "zsh":
		return root.GenZshCompletion(w)
	}
	return root.GenFishCompletion(w, true)
}

// addCompletion completes every argument and flag by its placeholder.
func addCompletion(root *cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = completeArgument
		}
		for _, flag := range listed(cmd.LocalFlags()) {
			complete := completerOf(strings.TrimSuffix(placeholderOf(flag), ",..."))
			if words, ok := flag.Value.(*choice); ok {
				complete = cobra.FixedCompletions(words.allowed, cobra.ShellCompDirectiveNoFileComp)
			} else if strings.HasPrefix(flag.Name, "peer-") {
				// This host's devices say nothing of the peer's.
				complete = cobra.NoFileCompletions
			}
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // it fails if the flag has its own
		}
	})
}

func completeArgument(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if names := argumentsOf(cmd); len(args) < len(names) {
		return completerOf(names[len(args)])(cmd, args, prefix)
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func completerOf(name string) cobra.CompletionFunc {
	if known, ok := placeholders[name]; ok {
		return known.complete
	}
	return cobra.NoFileCompletions
}
