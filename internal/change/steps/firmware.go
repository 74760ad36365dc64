package steps

import (
	"context"
	"io/fs"
	"strings"

	"hydra/internal/change/journal"
	"hydra/vf/firmware"
)

type firmwareValue struct {
	NextBoot string `json:"next_boot"`
}

// Firmware changes a card's setting for the next boot.
func Firmware(pf, name string, have firmware.Setting, want string) journal.Step {
	setting := have.Name + " of " + name
	return step(KindFirmware, pf+"/"+have.Name, "change "+setting+" from "+have.NextBoot+" to "+want, "restore "+setting,
		journal.ValueOf(firmwareValue{have.NextBoot}), journal.ValueOf(firmwareValue{want}))
}

func readFirmware(ctx context.Context, target string) (firmwareValue, error) {
	pf, name, _ := strings.Cut(target, "/")
	settings, err := firmware.Query(ctx, pf)
	if err != nil {
		return firmwareValue{}, err
	}
	for _, setting := range settings {
		if setting.Name == name {
			return firmwareValue{setting.NextBoot}, nil
		}
	}
	return firmwareValue{}, fs.ErrNotExist
}

func writeFirmware(ctx context.Context, target string, want firmwareValue, _ any) error {
	pf, name, _ := strings.Cut(target, "/")
	return firmware.Set(ctx, pf, name, want.NextBoot)
}
