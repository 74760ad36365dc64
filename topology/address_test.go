package topology

import (
	"regexp"
	"testing"
)

func FuzzFullAddress(f *testing.F) {
	for _, text := range []string{"3B:00.0", "0000:3b:1f.7", "00000000:3B:00.0", "10000:e1:00.0", "pci_0000_3b_00_0"} {
		f.Add(text)
	}
	asInSysfs := regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)
	f.Fuzz(func(t *testing.T, text string) {
		if address := FullAddress(text); address != "" && (!asInSysfs.MatchString(address) || FullAddress(address) != address) {
			t.Errorf("%q became %q", text, address)
		}
	})
}
