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

// SetFirmware plans a card's settings for the next boot.
func SetFirmware(ctx context.Context, state *host.State, name string, wanted map[string]string) (*change.Plan, error) {
	pf, err := state.FindNIC(name)
	if err != nil {
		return nil, err
	}
	settings, err := firmware.Query(ctx, pf.Address)
	if err != nil {
		return nil, err
	}
	plan := &change.Plan{Owner: change.FirmwareOwner(pf.Address), Final: []string{steps.KindFirmware}}
	rebootDue := false
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		at := slices.IndexFunc(settings, func(setting firmware.Setting) bool { return setting.Name == key })
		if at < 0 {
			return nil, problem.Input(fmt.Sprintf("the firmware of %s has no %s", name, key), "`hydra vf firmware "+name+"` shows what it has")
		}
		changes := settings[at].Current != wanted[key]
		rebootDue = rebootDue || changes
		if settings[at].NextBoot == wanted[key] {
			continue
		}
		if changes && key != "ATS_ENABLED" {
			check := guard.ManagementPathOnVF
			if firmware.IsLinkType(key) {
				check = guard.ManagementPath
			}
			if err := onWholeCard(state, pf, check); err != nil {
				return nil, err
			}
		}
		plan.Steps = append(plan.Steps, steps.Firmware(pf.Address, state.ShortName(pf), settings[at], wanted[key]))
	}
	if rebootDue {
		plan.Notes = append(plan.Notes, "a reboot is due for this to take effect; hydra never reboots a host")
	}
	return plan, nil
}

// onWholeCard looks at both ports, since either one's address reaches the
// settings of both.
func onWholeCard(state *host.State, pf *topology.Device, check func(*host.State, *topology.Device) error) error {
	for _, nic := range state.Topology.NICs() {
		if err := check(state, nic); err != nil && nic.Card() == pf.Card() {
			return err
		}
	}
	return nil
}
