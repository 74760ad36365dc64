package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// everyCommand returns all commands that are not hidden.
func everyCommand(root *cobra.Command) (commands []*cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) { commands = append(commands, cmd) })
	return commands
}

var (
	invocation = regexp.MustCompile(`(?:^\s*|sudo |\| |&& |<\()hydra((?: +(?:'[^']*'|"[^"]*"|[^\s|<>);&#]+))*)`)
	shellWord  = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// parseLine checks each hydra command in a line of shell without running it,
// and returns their paths.
func parseLine(t *testing.T, line string) (paths []string) {
	t.Helper()
	for _, match := range invocation.FindAllStringSubmatch(line, -1) {
		words := shellWord.FindAllString(match[1], -1)
		for i, word := range words {
			words[i] = strings.Trim(word, `'"`)
		}
		root := newRootCommand()
		root.InitDefaultHelpCmd()
		cmd, rest, err := root.Find(words)
		// Parsing --verbose would turn the log on.
		rest = slices.DeleteFunc(rest, func(word string) bool { return word == "--verbose" })
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err == nil {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
		paths = append(paths, cmd.CommandPath())
	}
	return paths
}

func TestEveryHelpHasExamplesThatParse(t *testing.T) {
	for _, cmd := range everyCommand(newRootCommand()) {
		var shown []string
		for line := range strings.Lines(cmd.Example) {
			shown = append(shown, parseLine(t, line)...)
		}
		if !slices.ContainsFunc(shown, func(path string) bool { return strings.HasPrefix(path, cmd.CommandPath()) }) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		path := strings.Fields(cmd.CommandPath())[1:]
		help := stdoutOf(t, "", append(path, "--help")...)
		if !strings.Contains(help, "Examples:\n"+cmd.Example) || help != stdoutOf(t, "", append([]string{"help"}, path...)...) {
			t.Errorf("the help of %s is:\n%s", cmd.CommandPath(), help)
		}
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	block := regexp.MustCompile("(?s)```sh\n(.*?)```")
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range block.FindAllStringSubmatch(string(text), -1) {
			for line := range strings.Lines(match[1]) {
				parseLine(t, line)
			}
		}
	}
}

func TestCommandsShareOneVocabulary(t *testing.T) {
	shorthands := map[string]string{}
	values := map[string]string{}
	for _, cmd := range everyCommand(newRootCommand()) {
		for _, name := range argumentsOf(cmd) {
			if _, known := placeholders[name]; !known && name != strings.Join(cmd.ValidArgs, "|") {
				t.Errorf("%s takes %s, which is not among the placeholders", cmd.CommandPath(), name)
			}
		}
		for _, flag := range listed(cmd.LocalFlags()) {
			value := placeholderOf(flag)
			if strings.HasPrefix(value, "STRING") || value == "INT" {
				t.Errorf("%s --%s needs an entry in flagPlaceholders", cmd.CommandPath(), flag.Name)
			}
			value = strings.TrimSuffix(value, ",...")
			if earlier, ok := values[flag.Name]; ok && earlier != value {
				t.Errorf("--%s takes %s in %s, and %s elsewhere", flag.Name, value, cmd.CommandPath(), earlier)
			}
			if earlier, ok := shorthands[flag.Shorthand]; ok && flag.Shorthand != "" && earlier != flag.Name {
				t.Errorf("-%s is both --%s and --%s", flag.Shorthand, flag.Name, earlier)
			}
			values[flag.Name], shorthands[flag.Shorthand] = value, flag.Name
		}
	}
}
