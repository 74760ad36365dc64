package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"hydra/internal/change/steps"
	"hydra/vf"
	"hydra/vf/manage"
)

func newVFListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [PF]",
		Short:   "Show each VF's identity, policy, driver, IOMMU group and user",
		Example: "  sudo hydra vf list\n  sudo hydra vf list mlx5_0 -o json",
		Args:    cobra.MaximumNArgs(1),
	}
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		listing, err := manage.List(cmd.Context(), strings.Join(args, ""))
		if err != nil {
			return err
		}
		if *output == "json" {
			return writeJSON(cmd.OutOrStdout(), listing)
		}
		writeListing(cmd.OutOrStdout(), listing)
		return nil
	}
	return cmd
}

func writeListing(w io.Writer, listing *manage.Listing) {
	if len(listing.PFs) == 0 {
		fmt.Fprintln(w, "This host has no SR-IOV NIC. `hydra softroce up` gives it RDMA without one.")
		return
	}
	for i, pf := range listing.PFs {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, describePF(pf))
		var rows [][]string
		for _, entry := range pf.VFs {
			rows = append(rows, []string{
				strconv.Itoa(entry.Index), entry.Address, describeIdentity(entry.Settings), describePolicy(entry.Settings), entry.Driver,
				number(entry.IOMMUGroup), strings.Join(entry.Interfaces, " "), cmp.Or(strings.Join(entry.VMs, ", "), entry.InUse),
			})
		}
		if len(rows) > 0 {
			writeTable(w, []string{"VF", "ADDRESS", "MAC/GUID", "POLICY", "DRIVER", "GROUP", "INTERFACE", "USED BY"}, rows)
		}
	}
	for _, fact := range slices.Sorted(maps.Keys(listing.Unknown)) {
		fmt.Fprintf(w, "unknown (%s): %s\n", fact, listing.Unknown[fact])
	}
}

func describePF(pf manage.PF) string {
	names := strings.Fields(strings.Join(slices.Concat([]string{pf.Interface}, pf.RDMA, []string{pf.Address}), " "))
	facts := []string{cmp.Or(pf.Driver, "no driver"), pf.LinkType}
	if pf.Up != nil {
		state := "down"
		if *pf.Up {
			state = "up"
		}
		facts = append(facts, state, "MTU "+number(pf.MTU))
	}
	if pf.Switchdev {
		facts = append(facts, "switchdev")
	}
	facts = append(facts, fmt.Sprintf("%d of %s VFs", len(pf.VFs), cmp.Or(number(pf.TotalVFs), "?")))
	return strings.Join(names, " ") + ": " + strings.Join(facts, ", ")
}

func number(value *int) string {
	if value == nil {
		return ""
	}
	return strconv.Itoa(*value)
}

func describeIdentity(s vf.Settings) string {
	switch {
	case s.MAC != nil:
		return *s.MAC
	case s.NodeGUID == nil || s.PortGUID == nil:
		return ""
	case *s.NodeGUID == *s.PortGUID:
		return *s.PortGUID
	}
	return "node " + *s.NodeGUID + ", port " + *s.PortGUID
}

// describePolicy leaves out what is at its usual value.
func describePolicy(s vf.Settings) string {
	return steps.Describe(vf.Settings{
		VLAN: unless(s.VLAN, 0), QoS: unless(s.QoS, 0), VLANProtocol: unless(s.VLANProtocol, "802.1q"), SpoofCheck: s.SpoofCheck,
		Trust: unless(s.Trust, false), LinkState: unless(s.LinkState, "auto"), MinRate: unless(s.MinRate, 0), MaxRate: unless(s.MaxRate, 0),
	})
}

func unless[T comparable](value *T, usual T) *T {
	if value != nil && *value == usual {
		return nil
	}
	return value
}
