package manage

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"hydra/internal/base/problem"
	"hydra/internal/change"
	"hydra/internal/change/guard"
	"hydra/internal/change/steps"
	"hydra/internal/host"
	"hydra/topology"
	"hydra/vf/firmware"
)

// FirmwareOptions name an NVIDIA card, and the settings that it is to have from the next boot.
type FirmwareOptions struct {
	Options
	PF string
	// Set takes SRIOV_EN, NUM_OF_VFS, LINK_TYPE_P1, LINK_TYPE_P2 and ATS_ENABLED.
	Set map[string]string
}

// Firmware is a card's settings.
type Firmware struct {
	Address string `json:"address"`
	// RebootDue says whether any setting waits for a reboot.
	RebootDue bool              `json:"reboot_due"`
	Schema    int               `json:"schema"`
	Settings  []FirmwareSetting `json:"settings"`
}

// FirmwareSetting is one setting, as it is now and as it will be after a reboot.
type FirmwareSetting struct {
	Name string `json:"name"`
	// Current is empty if the card's tool does not tell it.
	Current  string `json:"current"`
	NextBoot string `json:"next_boot"`
}

// ReadFirmware reads an NVIDIA card's settings through mlxconfig or mstconfig. It needs root.
func ReadFirmware(ctx context.Context, pf string) (*Firmware, error) {
	if err := host.RequireRoot("read a card's firmware settings"); err != nil {
		return nil, err
	}
	state, err := host.ObserveWith(ctx, nil)
	if err != nil {
		return nil, err
	}
	nic, settings, err := queryFirmware(ctx, state, pf)
	if err != nil {
		return nil, err
	}
	read := &Firmware{Schema: 1, Address: nic.Address, RebootDue: slices.ContainsFunc(settings, firmware.Setting.RebootDue)}
	for _, setting := range settings {
		read.Settings = append(read.Settings, FirmwareSetting(setting))
	}
	return read, nil
}

// SetFirmware changes an NVIDIA card's settings for the next boot. It never flashes the card or reboots the host.
func SetFirmware(ctx context.Context, options FirmwareOptions) (*Result, error) {
	wanted := map[string]string{}
	for name, value := range options.Set {
		name, value, err := firmware.ParseAssignment(name + "=" + value)
		if err != nil {
			return nil, problem.Input(err.Error(), "")
		}
		wanted[name] = value
	}
	return options.apply(ctx, func(state *host.State) (*change.Plan, error) { return planFirmware(ctx, state, options.PF, wanted) })
}

func queryFirmware(ctx context.Context, state *host.State, name string) (*topology.Device, []firmware.Setting, error) {
	nic, err := state.FindNIC(name)
	if err != nil {
		return nil, nil, err
	}
	settings, err := firmware.Query(ctx, nic.Address)
	return nic, settings, err
}

func planFirmware(ctx context.Context, state *host.State, name string, wanted map[string]string) (*change.Plan, error) {
	nic, settings, err := queryFirmware(ctx, state, name)
	if err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.FirmwareOwner(nic.Address), Final: []string{steps.KindFirmware}}
	rebootDue := false
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		at := slices.IndexFunc(settings, func(setting firmware.Setting) bool { return setting.Name == key })
		if at < 0 {
			return nil, problem.Input(fmt.Sprintf("the firmware of %s has no %s", name, key),
				"`hydra vf firmware "+name+"` shows what it has")
		}
		changes := settings[at].Current != wanted[key]
		rebootDue = rebootDue || changes
		if settings[at].NextBoot == wanted[key] {
			continue
		}
		if changes {
			if err := checkManagementPath(state, nic, key); err != nil {
				return nil, err
			}
		}
		plan.Steps = append(plan.Steps, steps.Firmware(nic.Address, state.ShortName(nic), settings[at], wanted[key]))
	}
	if rebootDue {
		plan.Notes = append(plan.Notes, "a reboot is due for this to take effect; hydra never reboots a host")
	}
	return plan, nil
}

// checkManagementPath refuses a setting that could cut the host off at the next boot.
// It looks at all the card's ports, since the address of one reaches the settings of all.
func checkManagementPath(state *host.State, nic *topology.Device, setting string) error {
	check := guard.ManagementPathOnVF
	switch {
	case setting == "ATS_ENABLED":
		return nil
	case firmware.IsLinkType(setting):
		check = guard.ManagementPath
	}
	for _, port := range state.Topology.NICs() {
		if err := check(state, port); err != nil && port.Card() == nic.Card() {
			return err
		}
	}
	return nil
}
