package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/progress"
	"hydra/internal/base/text"
	"hydra/internal/change/policy"
	"hydra/vf"
	"hydra/vf/manage"
)

// changer holds the flags of a command that changes one thing, and runs it.
type changer struct {
	cmd    *cobra.Command
	output *string
	dryRun bool
}

func newChanger(cmd *cobra.Command) *changer {
	c := &changer{cmd: cmd, output: outputFlag(cmd, "text", "json")}
	dryRunFlag(cmd, &c.dryRun)
	return c
}

// perform fills in the options that every change has, and shows progress while it runs.
func (c *changer) perform(options *manage.Options, operation func() (*manage.Result, error)) (*manage.Result, error) {
	display := progress.New(c.cmd.ErrOrStderr())
	defer display.Close()
	options.DryRun = c.dryRun
	options.Progress = func(message string, finished bool) { display.Report("", message, finished) }
	return operation()
}

// do performs a change and writes its result.
func (c *changer) do(options *manage.Options, operation func() (*manage.Result, error)) error {
	result, err := c.perform(options, operation)
	if err != nil {
		return err
	}
	return c.write(result)
}

func (c *changer) write(result *manage.Result) error {
	out := c.cmd.OutOrStdout()
	if *c.output == "json" {
		return writeJSON(out, result)
	}
	summaries := summariesIn(result)
	if result.DryRun || len(summaries) == 0 {
		writeSummaries(out, summaries)
	} else {
		fmt.Fprintf(out, "Done in %s.\n", text.Count(len(summaries), "step"))
	}
	writeNotes(out, result.Notes)
	return nil
}

func summariesIn(result *manage.Result) (summaries []string) {
	for _, step := range result.Steps {
		summaries = append(summaries, step.Summary)
	}
	return summaries
}

func writeSummaries(w io.Writer, summaries []string) {
	if len(summaries) == 0 {
		fmt.Fprintln(w, "Nothing to change.")
		return
	}
	fmt.Fprintf(w, "%s:\n  %s\n", text.Count(len(summaries), "step"), strings.Join(summaries, "\n  "))
}

func writeNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "note:", note)
	}
}

// parsed is a flag whose text goes to a function.
type parsed struct {
	kind string
	set  func(string) error
}

func (p parsed) String() string        { return "" }
func (p parsed) Type() string          { return p.kind }
func (p parsed) Set(text string) error { return p.set(text) }

func parsedFlag[T any](cmd *cobra.Command, name, kind, help string, parse func(string) (T, error), store func(T)) {
	cmd.Flags().Var(parsed{kind, func(text string) error {
		value, err := parse(text)
		if err == nil {
			store(value)
		}
		return err
	}}, name, help)
}

// settingsFlags adds a flag for each thing that can be set on a VF.
func settingsFlags(cmd *cobra.Command, settings *vf.Settings) {
	cmd.Flags().SortFlags = false
	parsedFlag(cmd, "mac", "MAC", "MAC, on Ethernet", policy.ParseMAC, func(mac string) { settings.MAC = &mac })
	parsedFlag(cmd, "guid", "GUID", "node and port GUID, on InfiniBand", policy.ParseGUID, func(guid string) {
		settings.NodeGUID, settings.PortGUID = &guid, &guid
	})
	parsedFlag(cmd, "node-guid", "GUID", "node GUID alone", policy.ParseGUID, func(guid string) { settings.NodeGUID = &guid })
	parsedFlag(cmd, "port-guid", "GUID", "port GUID alone", policy.ParseGUID, func(guid string) { settings.PortGUID = &guid })
	for _, key := range policy.Keys {
		value := parsed{"VALUE", func(text string) error { return key.Set(settings, text) }}
		cmd.Flags().Var(value, strings.ReplaceAll(key.Name, "_", "-"), key.Help)
	}
}

func persistFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "persist", false, "restore this at every boot, through a systemd unit")
}

// goOn asks the user, and returns an error for anything but yes.
func goOn(cmd *cobra.Command) error {
	cmd.PrintErr("Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-cmd.Context().Done():
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	}
	return errors.New("nothing was changed")
}
