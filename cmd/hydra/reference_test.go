package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const regenerate = "`go test ./cmd/hydra -update`"

var update = flag.Bool("update", false, "rewrite docs/commands.md and the scripts' expected output, and add what is new to api/")

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const page = "../../docs/commands.md"
	want := referencePage(newRootCommand())
	if *update {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(page); string(have) != want {
		t.Error("docs/commands.md is out of date; run " + regenerate)
	}
}

func referencePage(root *cobra.Command) string {
	page := "# Commands\n\nThis page holds the `--help` of every command. " + regenerate + " generates it.\n"
	page += "\n| Command | Does |\n|---|---|\n"
	commands := slices.DeleteFunc(everyCommand(root), (*cobra.Command).HasAvailableSubCommands)
	for _, cmd := range commands {
		name := strings.TrimPrefix(cmd.CommandPath(), "hydra ")
		anchor := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
		page += fmt.Sprintf("| [`%s`](#%s) | %s |\n", name, anchor, cmd.Short)
	}
	page += "\n## In every command\n\n| Word | Stands for |\n|---|---|\n"
	for _, name := range slices.Sorted(maps.Keys(placeholders)) {
		page += fmt.Sprintf("| `%s` | %s |\n", name, placeholders[name].meaning)
	}
	page += flagTable(append(listed(root.PersistentFlags()), root.Flags().Lookup("help"))) + `
` + "`NO_COLOR`" + ` turns colour off. Help, tables and trees fit the terminal; output to a file or a pipe does not depend
on its width. hydra asks nothing unless stdin is a terminal. [JSON and exit codes](json.md) has what scripts need.
`
	for _, cmd := range commands {
		own := slices.DeleteFunc(listed(cmd.LocalFlags()), func(flag *pflag.Flag) bool { return flag.Name == "help" })
		page += fmt.Sprintf("\n## %s\n\n`%s`\n\n%s\n", cmd.CommandPath(), usageOf(cmd), markdownOf(cmd))
		page += "```sh\n" + unindented(cmd.Example) + "\n```\n" + flagTable(own)
	}
	return page
}

func flagTable(flags []*pflag.Flag) string {
	if len(flags) == 0 {
		return ""
	}
	table := "\n| Flag | Meaning |\n|---|---|\n"
	for _, flag := range flags {
		table += fmt.Sprintf("| `%s` | %s |\n", spellingOf(flag), strings.ReplaceAll(meaningOf(flag), "|", `\|`))
	}
	return table
}
