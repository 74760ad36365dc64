package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"

	"hydra/internal/change/persist"
)

// Making these files here keeps a Markdown library out of the program.
var packageInto = flag.String("package-into", "", "keep the packages' generated files in this folder, for scripts/package")

func TestPackagedFiles(t *testing.T) {
	root := newRootCommand()
	root.Use = packagedName
	files := map[string]string{}
	for _, cmd := range everyCommand(root) {
		files["share/man/man1/"+pageName(cmd)+".1"] = manPage(cmd)
	}
	for shell, path := range map[string]string{"bash": "bash-completion/completions/%s", "zsh": "zsh/site-functions/_%s", "fish": "fish/vendor_completions.d/%s.fish"} {
		var script bytes.Buffer
		if err := writeCompletion(&script, root, shell); err != nil {
			t.Fatal(err)
		}
		files["share/"+fmt.Sprintf(path, packagedName)] = script.String()
	}
	// scripts/package fills in the prefix.
	for name, text := range persist.Units("@PREFIX@/bin/" + packagedName) {
		files["lib/systemd/system/"+name] = text
	}
	for path, want := range map[string]string{
		"share/man/man1/hydra-lab-vf-create.1":        "--count N",
		"share/bash-completion/completions/hydra-lab": "__start_hydra-lab hydra-lab",
		"lib/systemd/system/hydra-labs.service":       `ExecStart="@PREFIX@/bin/hydra-lab" restore labs`,
	} {
		if !strings.Contains(files[path], want) {
			t.Errorf("%s lacks %q:\n%s", path, want, files[path])
		}
	}
	dir := cmp.Or(*packageInto, t.TempDir())
	for path, text := range files {
		path = filepath.Join(dir, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manPage does without cobra's generator, which names no flag's value and runs lists together.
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
