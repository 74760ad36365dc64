package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"hydra/vf/firmware"
	"hydra/vf/manage"
)

func newVFFirmwareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "firmware PF",
		Short: "Show or set an NVIDIA card's SR-IOV, link type and ATS settings",
		Long: "Show an NVIDIA card's SRIOV_EN, NUM_OF_VFS, LINK_TYPE_P1, LINK_TYPE_P2 and ATS_ENABLED, " +
			"through mlxconfig or mstconfig.\n\n" +
			"With --set, change them for the next boot. hydra never flashes a card or reboots a host.",
		Example: "  sudo hydra vf firmware mlx5_0\n  sudo hydra vf firmware mlx5_0 --set SRIOV_EN=on --set NUM_OF_VFS=8",
		Args:    cobra.ExactArgs(1),
	}
	wanted := map[string]string{}
	cmd.Flags().Var(parsed{"NAME=VALUE", func(text string) error {
		name, value, err := firmware.ParseAssignment(text)
		wanted[name] = value
		return err
	}}, "set", "change a setting for the next boot; may be repeated")
	changer := newChanger(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(wanted) == 0 {
			return showFirmware(cmd, args[0], *changer.output)
		}
		options := manage.FirmwareOptions{PF: args[0], Set: wanted}
		return changer.do(&options.Options, func() (*manage.Result, error) { return manage.SetFirmware(cmd.Context(), options) })
	}
	return cmd
}

func showFirmware(cmd *cobra.Command, name, format string) error {
	card, err := manage.ReadFirmware(cmd.Context(), name)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if format == "json" {
		return writeJSON(out, card)
	}
	var rows [][]string
	for _, setting := range card.Settings {
		rows = append(rows, []string{setting.Name, cmp.Or(setting.Current, "unknown"), setting.NextBoot})
	}
	writeTable(out, []string{"SETTING", "CURRENT", "NEXT BOOT"}, rows)
	if card.RebootDue {
		fmt.Fprintln(out, "A reboot is due for the next boot's settings to take effect.")
	}
	return nil
}
