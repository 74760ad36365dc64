package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func newVMXMLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "xml LAB [VM]",
		Short:   "Print the libvirt domain that a lab gives one VM, or each",
		Example: "  sudo hydra vm xml gpudirect.yaml vm1\n  hydra vm xml hgx.yaml --from dgx.snapshot",
		Args:    cobra.RangeArgs(1, 2),
	}
	from := fromFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		plan, err := from.plan(cmd, args[0])
		if err != nil {
			return err
		}
		names := args[1:]
		if len(names) == 0 {
			names = plan.VMs()
		}
		var domains []string
		for _, name := range names {
			domain, err := plan.DomainXML(name)
			if err != nil {
				return err
			}
			domains = append(domains, domain+"\n")
		}
		if slices.ContainsFunc(names, plan.HasPlaceholderVFs) {
			cmd.PrintErrln("note: the source does not show where new VFs will be, so those in the PCI domain ffff are placeholders")
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(domains, ""))
		return err
	}
	return cmd
}
