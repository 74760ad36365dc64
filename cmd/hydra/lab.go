package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/benchview"
	"hydra/cmd/hydra/internal/progress"
	"hydra/labs"
)

// resolveLab reads a LAB argument, which is a lab's file or its name. For a name, lab is nil.
func resolveLab(argument string) (name string, lab *labs.Lab, err error) {
	if argument != "" && !strings.ContainsAny(argument, "/.") && !isFile(argument) {
		return argument, nil, nil
	}
	if lab, err = labs.Load(argument); err != nil {
		return "", nil, fmt.Errorf("%w\nthis command also takes the lab's name, which `hydra status` lists", err)
	}
	return lab.Name(), lab, nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// withProgress runs a lab operation while its progress shows on stderr.
func withProgress[T any](cmd *cobra.Command, options labs.Options, operation func(labs.Options) (T, error)) (T, error) {
	display := progress.New(cmd.ErrOrStderr())
	defer display.Close()
	options.Progress = progressTo(display)
	return operation(options)
}

func progressTo(display *progress.Display) func(labs.Event) {
	return func(event labs.Event) {
		if event.Bytes > 0 {
			display.Transfer(onHost(event.Host, event.Message), event.Bytes, event.TotalBytes, event.Finished)
		} else {
			display.Report(cmp.Or(event.VM, event.Host), event.Message, event.Finished)
		}
	}
}

// onHost puts a host's name in front of text, unless the name is empty.
func onHost(host, text string) string { return strings.TrimPrefix(host+": "+text, ": ") }

func dryRunFlag(cmd *cobra.Command, target *bool) {
	cmd.Flags().BoolVar(target, "dry-run", false, "show what would change, and change nothing")
}

var placementHeader = []string{"ADDRESS", "MAC/GUID", "VLAN", "DEVICE", "GPU", "RDMA"}

func placementCells(p labs.Placement) []string {
	var vlan, device string
	if p.VLAN != 0 {
		vlan = strconv.Itoa(p.VLAN)
	}
	switch {
	case p.VF != nil:
		device = fmt.Sprintf("%s VF %d", p.NIC, *p.VF)
	case p.VM == "":
		device = p.Interface
	case p.NIC != "":
		device = p.NIC + " whole"
	}
	transport := benchview.Transports[string(p.Transport)]
	if p.VF == nil {
		transport = strings.Replace(transport, "a VF", "a PF", 1)
	}
	gpu := strings.TrimSpace(p.GPU + " " + string(p.Path))
	return []string{p.Address, cmp.Or(p.MAC, p.GUID), vlan, device, gpu, transport}
}

func writePlacement(w io.Writer, plan *labs.Plan) {
	var rows [][]string
	for _, placement := range plan.Placement {
		rows = append(rows, append([]string{placement.Host, placement.VM}, placementCells(placement)...))
	}
	writeTable(w, append([]string{"HOST", "VM"}, placementHeader...), rows)
	writeNotes(w, plan.Notes)
	if len(plan.Unchecked) > 0 {
		fmt.Fprintln(w, "unchecked:", strings.Join(plan.Unchecked, ", "))
	}
}

func summariesOf(steps []labs.Step) []string {
	var summaries []string
	for _, step := range steps {
		summaries = append(summaries, onHost(step.Host, step.Summary))
	}
	return summaries
}
