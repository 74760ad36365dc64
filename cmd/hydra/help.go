package main

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hydra/cmd/hydra/internal/screen"
)

// helpTemplate is the help of every command. The examples are not wrapped, so that they can be pasted.
const helpTemplate = `{{$width := proseWidth .OutOrStdout}}{{reflow (description .) $width}}
Usage:
  {{usage .}} [flags]

Examples:
{{.Example}}
{{with commands .}}
Commands:
{{definitions . $width}}{{end}}
Flags:
{{definitions (flags .) $width}}`

func init() {
	cobra.AddTemplateFuncs(template.FuncMap{
		"description": descriptionOf, "usage": usageOf, "commands": commandDefinitions, "flags": flagDefinitions,
		"reflow": screen.Reflow, "definitions": screen.Definitions,
		"proseWidth": func(out io.Writer) int { return screen.ProseWidth(screen.Width(out)) },
	})
}

// addHelp gives every command its help. It must be called after all commands are added.
func addHelp(root *cobra.Command) {
	root.SetHelpTemplate(helpTemplate)
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.Flags().BoolP("help", "h", false, "show this help")
		if cmd.Example == "" {
			cmd.Example = firstExamples(cmd)
		}
	})
}

// eachCommand visits a command and then all below it, except hidden ones.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range subcommands(cmd) {
		eachCommand(child, visit)
	}
}

func subcommands(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(child *cobra.Command) bool { return !child.IsAvailableCommand() })
}

// firstExamples returns the first example of each command in a group.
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

// usageOf returns a command's usage line without its flags. That of a group ends in COMMAND.
func usageOf(cmd *cobra.Command) string {
	if cmd.HasAvailableSubCommands() {
		return cmd.CommandPath() + " COMMAND"
	}
	return strings.TrimSuffix(cmd.UseLine(), " [flags]")
}

func descriptionOf(cmd *cobra.Command) string { return cmp.Or(cmd.Long, cmd.Short+".") }

func commandDefinitions(cmd *cobra.Command) (list []screen.Definition) {
	for _, child := range subcommands(cmd) {
		list = append(list, screen.Definition{Term: child.Name(), Meaning: child.Short})
	}
	return list
}

func flagDefinitions(cmd *cobra.Command) (list []screen.Definition) {
	for _, flag := range slices.Concat(listed(cmd.LocalFlags()), listed(cmd.InheritedFlags())) {
		term := spellingOf(flag)
		if flag.Shorthand == "" {
			term = "    " + term // lines it up with the long name in "-o, --output"
		}
		list = append(list, screen.Definition{Term: term, Meaning: meaningOf(flag)})
	}
	return list
}

// listed returns the flags of a set that are not hidden.
func listed(set *pflag.FlagSet) (flags []*pflag.Flag) {
	set.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

// spellingOf returns a flag as it is typed, such as "-o, --output FORMAT".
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

// defaultOf returns a flag's default for the help, or "" if the flag is off or unset by default.
func defaultOf(flag *pflag.Flag) string {
	if slices.Contains([]string{"false", "[]", "0", "0s"}, flag.DefValue) {
		return ""
	}
	return strings.Replace(flag.DefValue, "m0s", "m", 1)
}
