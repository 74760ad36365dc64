//go:build gpu && cgo

package gpudirect

import (
	"fmt"
	"strings"
	"testing"
)

// asNvidiaSMI writes a value as nvidia-smi does, or gives its two words for a flag.
func asNvidiaSMI[T comparable](value *T, yes, no string) string {
	if value == nil {
		return "[N/A]"
	}
	return strings.NewReplacer("true", yes, "false", no).Replace(fmt.Sprint(*value))
}

func TestOnAGPUNVMLAgreesWithNvidiaSMI(t *testing.T) {
	const absent = "0000:fe:1f.0"
	addresses := realGPUs(t)
	facts := ReadNVML(t.Context(), append(addresses, absent))
	if facts.Unknown != "" || facts.GPUs[absent].Unknown == "" {
		t.Fatalf("got %+v", facts)
	}
	for i, address := range addresses {
		gpu := facts.GPUs[address]
		for field, got := range map[string]string{
			"driver_version":                        facts.DriverVersion,
			"name":                                  gpu.Name,
			"uuid":                                  gpu.UUID,
			"persistence_mode":                      asNvidiaSMI(gpu.Persistence, "Enabled", "Disabled"),
			"mig.mode.current":                      asNvidiaSMI(gpu.MIG, "Enabled", "Disabled"),
			"ecc.errors.uncorrected.volatile.total": asNvidiaSMI(gpu.UncorrectedErrors, "", ""),
		} {
			if want := nvidiaSMI(t, field)[i]; got != want {
				t.Errorf("%s of %s is %q, want %q", field, address, got, want)
			}
		}
	}
}
