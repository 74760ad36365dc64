package pciids

import "testing"

const sample = `# 10de  a comment
0001  Acme
	10de  Not a vendor
10de  Acme Graphics
	0001  Alpha [Model One]
		10de 0002  A subsystem
# between devices
	0002  Twin
	0003  Twin
15b3  Other
	0004  Beta
`

func TestDeviceName(t *testing.T) {
	names := New([]byte(sample))
	for ids, want := range map[[2]uint16]string{
		{0x10de, 1}: "Alpha [Model One]", {0x10de, 2}: "Twin", {0x10de, 4}: "", {0x15b3, 4}: "Beta", {0xdead, 1}: "",
	} {
		if got := names.DeviceName(ids[0], ids[1]); got != want {
			t.Errorf("%04x is %q, want %q", ids, got, want)
		}
	}
	if got := New(nil).DeviceName(0x10de, 1); got != "" {
		t.Errorf("without pci.ids the name is %q", got)
	}
}

func TestIdentify(t *testing.T) {
	names := New([]byte(sample))
	for description, want := range map[string][2]uint16{
		"Acme Graphics Alpha [Model One]": {0x10de, 1},
		"Acme Graphics Twin":              {0x10de, 0},
		"Acme Not a vendor":               {0x0001, 0x10de},
		"Nobody Beta":                     {0, 0},
	} {
		if vendor, device, _ := names.Identify(description); [2]uint16{vendor, device} != want {
			t.Errorf("%q is %04x:%04x, want %04x", description, vendor, device, want)
		}
	}
}
