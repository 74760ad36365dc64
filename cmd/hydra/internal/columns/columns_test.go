package columns

import "testing"

func TestWhatDoesNotFitGoesBelowItsRow(t *testing.T) {
	header := []string{"VF", "ADDRESS", "DRIVER", "USED BY"}
	rows := [][]string{{"0", "0000:24:10.0", "vfio-pci", "train-vm1, at its next start"}, {"1", "0000:24:10.2", "igbvf", "-"}}
	for width, want := range map[int]string{
		0: `VF  ADDRESS       DRIVER    USED BY
0   0000:24:10.0  vfio-pci  train-vm1, at its next start
1   0000:24:10.2  igbvf     -
`,
		26: `VF  ADDRESS       DRIVER
0   0000:24:10.0  vfio-pci
    USED BY: train-vm1, at
    its next start
1   0000:24:10.2  igbvf
`,
		25: `VF  ADDRESS
0   0000:24:10.0
    DRIVER: vfio-pci;
    USED BY: train-vm1,
    at its next start
1   0000:24:10.2
    DRIVER: igbvf
`,
	} {
		if got := Fit(header, rows, width); got != want {
			t.Errorf("in %d columns:\n%s", width, got)
		}
	}
}
