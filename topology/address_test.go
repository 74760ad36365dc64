package topology

import (
	"regexp"
	"testing"
)

func TestFullAddress(t *testing.T) {
	for text, want := range map[string]string{
		"0000:3b:00.0":     "0000:3b:00.0",
		"3B:1F.7":          "0000:3b:1f.7",
		"00000000:3B:00.0": "0000:3b:00.0",
		"1:2:3.4":          "0001:02:03.4",
		"10000:e1:00.0":    "10000:e1:00.0",
		"pci_0000_3b_00_1": "0000:3b:00.1",
		"PCI_0000_3B_00_1": "0000:3b:00.1",
	} {
		if got := FullAddress(text); got != want || FullAddress(" "+text+"\n") != want {
			t.Errorf("%q became %q, want %q, also with spaces around it", text, got, want)
		}
	}
}

func TestFullAddressRefusesWhatIsNoAddress(t *testing.T) {
	for _, text := range []string{
		"", "ens1", "mlx5_0", "pci_", "15b3:101d", "3b:00", "3b:00.", ":3b:00.0", "0x3b:00.0", "-1:00.0", "3b:00.0.1", "0:0:3b:00.0",
		"3b:00.8", "3b:20.0", "100:00.0", "100000000:3b:00.0", // a field is too large
	} {
		if got := FullAddress(text); got != "" {
			t.Errorf("%q became %q", text, got)
		}
	}
}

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
