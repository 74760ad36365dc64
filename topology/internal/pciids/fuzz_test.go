package pciids

import (
	"strings"
	"testing"
)

func FuzzNames(f *testing.F) {
	f.Add(sample, "Acme Graphics Alpha [Model One]")
	f.Add(strings.ReplaceAll(sample, "\n", "\r\n"), "Other Beta")
	f.Fuzz(func(t *testing.T, text, description string) {
		names := New([]byte(text))
		vendor, device, name := names.Identify(description)
		if !strings.Contains(description, name) || device != 0 && !strings.Contains(text, name) {
			t.Errorf("%q is %04x:%04x, named %q", description, vendor, device, name)
		}
		if name := names.DeviceName(vendor, device); strings.Contains(name, "\n") || !strings.Contains(text, name) {
			t.Errorf("%04x:%04x is named %q", vendor, device, name)
		}
	})
}
