package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hydra/cmd/hydra/internal/screen"
)

// addHelp gives a finished tree of commands help that fits the terminal.
func addHelp(root *cobra.Command) {
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		out := cmd.OutOrStdout()
		fmt.Fprint(out, helpText(cmd, screen.ProseWidth(screen.Width(out))))
	})
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.Flags().BoolP("help", "h", false, "show this help")
		if cmd.Example == "" {
			cmd.Example = firstExamples(cmd)
		}
	})
}

// eachCommand visits the commands that people see, each before its own.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range subcommands(cmd) {
		eachCommand(child, visit)
	}
}

func subcommands(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(child *cobra.Command) bool { return !child.IsAvailableCommand() })
}

// firstExamples gives a group one example of each of its commands.
func firstExamples(group *cobra.Command) string {
	var lines []string
	for _, child := range subcommands(group) {
		first, _, _ := strings.Cut(child.Example, "\n")
		lines = append(lines, first)
	}
	return strings.Join(lines, "\n")
}

func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND...]",
		Short:   "Show a command's help",
		Example: "  hydra help vf create",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if group, rest, _ := cmd.Root().Find(args); len(rest) == 0 {
				for _, child := range subcommands(group) {
					names = append(names, cobra.CompletionWithDesc(child.Name(), child.Short))
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, _ := cmd.Root().Find(args)
			if err := noUnknownSubcommand(topic, rest); err != nil && topic.HasSubCommands() {
				return withHelpHint(topic, err)
			}
			return topic.Help()
		},
	}
}

// usageOf says of a group that a command must follow.
func usageOf(cmd *cobra.Command) string {
	if cmd.HasAvailableSubCommands() {
		return cmd.CommandPath() + " COMMAND"
	}
	return strings.TrimSuffix(cmd.UseLine(), " [flags]")
}

func descriptionOf(cmd *cobra.Command) string { return cmp.Or(cmd.Long, cmd.Short+".") }

func helpText(cmd *cobra.Command, width int) string {
	text := reflow(descriptionOf(cmd), width) + "\nUsage:\n  " + usageOf(cmd) + " [flags]\n"
	// An example stays on one line, to be pasted.
	text += "\nExamples:\n" + cmd.Example + "\n"
	var commands, flags [][2]string
	for _, child := range subcommands(cmd) {
		commands = append(commands, [2]string{child.Name(), child.Short})
	}
	if len(commands) > 0 {
		text += "\nCommands:\n" + definitions(commands, width)
	}
	for _, flag := range slices.Concat(listed(cmd.LocalFlags()), listed(cmd.InheritedFlags())) {
		indent := map[bool]string{true: "    "}[flag.Shorthand == ""]
		flags = append(flags, [2]string{indent + spellingOf(flag), meaningOf(flag)})
	}
	return text + "\nFlags:\n" + definitions(flags, width)
}

// reflow fills paragraphs. One that is indented is a list of terms, each two
// spaces or more before its meaning.
func reflow(text string, width int) string {
	var paragraphs []string
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if !strings.HasPrefix(paragraph, " ") {
			paragraphs = append(paragraphs, screen.Flow(strings.Fields(paragraph), "", "", width))
			continue
		}
		var list [][2]string
		for line := range strings.Lines(paragraph) {
			term, meaning, _ := strings.Cut(strings.TrimSpace(line), "  ")
			list = append(list, [2]string{term, meaning})
		}
		paragraphs = append(paragraphs, definitions(list, width))
	}
	return strings.Join(paragraphs, "\n")
}

// definitions puts each meaning beside its term or, if that leaves little room, below it.
func definitions(list [][2]string, width int) string {
	const leastRoom, below = 30, "        "
	column := 0
	for _, entry := range list {
		column = max(column, len(entry[0])+4)
	}
	var out strings.Builder
	for _, entry := range list {
		if words := strings.Fields(entry[1]); width-column < leastRoom {
			out.WriteString("  " + entry[0] + "\n" + screen.Flow(words, below, below, width))
		} else {
			out.WriteString(screen.Flow(words, fmt.Sprintf("  %-*s", column-2, entry[0]), strings.Repeat(" ", column), width))
		}
	}
	return out.String()
}

func listed(set *pflag.FlagSet) (flags []*pflag.Flag) {
	set.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

// spellingOf is such as "-o, --output FORMAT".
func spellingOf(flag *pflag.Flag) string {
	text := strings.TrimSpace("--" + flag.Name + " " + placeholderOf(flag))
	if flag.Shorthand != "" {
		return "-" + flag.Shorthand + ", " + text
	}
	return text
}

func meaningOf(flag *pflag.Flag) string {
	text := strings.Join(strings.Fields(flag.Usage), " ")
	if value := defaultOf(flag); value != "" {
		text += " (default " + value + ")"
	}
	return text
}

// defaultOf is empty for a flag that is off or unset.
func defaultOf(flag *pflag.Flag) string {
	if slices.Contains([]string{"false", "[]", "0", "0s"}, flag.DefValue) {
		return ""
	}
	return strings.Replace(flag.DefValue, "m0s", "m", 1)
}
