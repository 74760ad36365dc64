//go:build packaging

// With the build tag packaging, this package is not hydra but the program that writes the man pages, shell
// completions and systemd units for scripts/package. The tag keeps a Markdown library out of hydra.
//
//	go run -tags packaging ./cmd/hydra DIR
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"

	"hydra/internal/change/persist"
)

// completionPaths says where each shell looks for a completion script, below the installation prefix.
var completionPaths = map[string]string{
	"bash": "share/bash-completion/completions/" + packagedName,
	"zsh":  "share/zsh/site-functions/_" + packagedName,
	"fish": "share/fish/vendor_completions.d/" + packagedName + ".fish",
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run -tags packaging ./cmd/hydra DIR")
	}
	if err := writePackagedFiles(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// writePackagedFiles writes the generated files into dir, laid out as below the installation prefix.
func writePackagedFiles(dir string) error {
	files, err := packagedFiles()
	if err != nil {
		return err
	}
	for path, text := range files {
		path = filepath.Join(dir, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// packagedFiles returns the text of each generated file, by its path.
func packagedFiles() (map[string]string, error) {
	root := newRootCommand()
	root.Use = packagedName
	files := map[string]string{}
	eachCommand(root, func(cmd *cobra.Command) { files["share/man/man1/"+pageName(cmd)+".1"] = manPage(cmd) })
	for shell, path := range completionPaths {
		var script strings.Builder
		if err := writeCompletion(&script, root, shell); err != nil {
			return nil, err
		}
		files[path] = script.String()
	}
	// scripts/package fills in the prefix.
	for name, text := range persist.Units("@PREFIX@/bin/" + packagedName) {
		files["lib/systemd/system/"+name] = text
	}
	return files, nil
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manPage returns a command's man page. Cobra's own generator is not used, because it does not name the flags'
// values and runs lists together.
func manPage(cmd *cobra.Command) string {
	page := fmt.Sprintf("%% %s 1 \"\" hydra \"hydra's manual\"\n\n# NAME\n%s - %s\n\n# SYNOPSIS\n`%s [flags]`\n\n# DESCRIPTION\n%s\n",
		strings.ToUpper(pageName(cmd)), pageName(cmd), cmd.Short, usageOf(cmd), markdownOf(cmd))
	if cmd.HasAvailableSubCommands() {
		page += "# COMMANDS\n"
	}
	for _, child := range subcommands(cmd) {
		page += fmt.Sprintf("**%s**(1)\n: %s\n\n", pageName(child), child.Short)
	}
	page += "# OPTIONS\n"
	for _, flag := range slices.Concat(listed(cmd.LocalFlags()), listed(cmd.InheritedFlags())) {
		page += fmt.Sprintf("`%s`\n: %s\n\n", spellingOf(flag), meaningOf(flag))
	}
	page += "# EXAMPLES\n```\n" + unindented(cmd.Example) + "\n```\n"
	if cmd.HasParent() {
		page += "\n# SEE ALSO\n**" + pageName(cmd.Parent()) + "**(1)\n"
	}
	return string(md2man.Render([]byte(page)))
}
