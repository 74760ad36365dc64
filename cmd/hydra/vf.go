package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"hydra/internal/base/text"
	"hydra/internal/change/policy"
	"hydra/vf"
	"hydra/vf/manage"
)

func newVFCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "vf",
		Short: "List, create, set up and delete SR-IOV VFs",
		Long:  "List, create, set up and delete SR-IOV VFs.\n\nA PF is named by its interface, its RDMA device or its PCI address.",
	}
	cmd.AddCommand(newVFListCommand(), newVFCreateCommand(), newVFSetCommand(), newVFDeleteCommand(), newVFFirmwareCommand())
	for _, child := range cmd.Commands() {
		forwardable(child)
	}
	return cmd
}

func newVFCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create PF --count N",
		Short: "Give a PF a number of VFs, each with a MAC or GUIDs",
		Long: "Give a PF a number of VFs, each with a MAC or GUIDs that stay the same from run to run.\n\n" +
			"The settings apply to every VF. When the number changes, the VFs that remain keep theirs.",
		Example: "  sudo hydra vf create ens1 --count 4 --vlan 100 --persist\n" +
			"  sudo hydra vf create mlx5_0 --count 8 --guid-range 02:00:00:00:00:00:01:00",
		Args: cobra.ExactArgs(1),
	}
	var create manage.CreateOptions
	parsedFlag(cmd, "count", "N", "number of VFs", text.Between(1, policy.MostVFs), func(count int) { create.Count = count })
	settingsFlags(cmd, &create.Settings)
	parsedFlag(cmd, "mac-range", "RANGE", "MACs for the VFs in order: FIRST..LAST, or FIRST alone", policy.ParseMACRange,
		func(macs policy.Range) { create.MACRange = macs.String() })
	parsedFlag(cmd, "guid-range", "RANGE", "GUIDs for the VFs in order", policy.ParseGUIDRange,
		func(guids policy.Range) { create.GUIDRange = guids.String() })
	parsedFlag(cmd, "mtu", "N", "MTU of the PF", policy.ParseMTU, func(mtu int) { create.MTU = mtu })
	persistFlag(cmd, &create.Persist)
	changer := newChanger(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		create.PF = args[0]
		if create.Count == 0 {
			return withHelpHint(cmd, errors.New("--count is missing"))
		}
		if cmd.Flags().Changed("mac-range") && cmd.Flags().Changed("guid-range") {
			return withHelpHint(cmd, errors.New("--mac-range is for Ethernet and --guid-range for InfiniBand; give one"))
		}
		return changer.do(&create.Options, func() (*manage.Result, error) { return manage.Create(cmd.Context(), create) })
	}
	return cmd
}

func newVFSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set PF INDEX",
		Short:   "Change the identity or policy of one VF",
		Example: "  sudo hydra vf set ens1 0 --mac 02:00:00:00:00:01 --vlan 100 --trust on",
		Args:    cobra.ExactArgs(2),
	}
	var set manage.SetOptions
	settingsFlags(cmd, &set.Settings)
	cmd.Flags().BoolVar(&set.WhileInUse, "while-in-use", false, "change the policy even though a VM or the host uses the VF")
	persistFlag(cmd, &set.Persist)
	changer := newChanger(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		set.PF = args[0]
		if set.Index, err = text.Between(0, policy.MostVFs)(args[1]); err != nil {
			return withHelpHint(cmd, fmt.Errorf("the VF's index: %w", err))
		}
		if set.Settings == (vf.Settings{}) && !set.Persist {
			return withHelpHint(cmd, errors.New("give a setting to change, such as --vlan 100"))
		}
		return changer.do(&set.Options, func() (*manage.Result, error) { return manage.Set(cmd.Context(), set) })
	}
	return cmd
}

func newVFDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete PF",
		Short:   "Delete a PF's VFs, and put back its link state and MTU",
		Example: "  sudo hydra vf delete ens1",
		Args:    cobra.ExactArgs(1),
	}
	changer := newChanger(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		remove := manage.DeleteOptions{PF: args[0]}
		return changer.do(&remove.Options, func() (*manage.Result, error) { return manage.Delete(cmd.Context(), remove) })
	}
	return cmd
}
