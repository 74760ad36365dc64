package main

import (
	"strings"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/screen"
)

// The man pages and docs/commands.md are both made from the commands' help, with these functions.

// markdownOf returns a command's description as Markdown, with its indented lists as blocks of code.
func markdownOf(cmd *cobra.Command) string {
	return strings.ReplaceAll(screen.Reflow(descriptionOf(cmd), 110), "\n  ", "\n    ")
}

// unindented returns a command's examples without the indentation that they have in its help.
func unindented(example string) string {
	return strings.ReplaceAll(strings.TrimSpace(example), "\n  ", "\n")
}
