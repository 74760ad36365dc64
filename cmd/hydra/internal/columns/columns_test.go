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

func TestAWideCharacterTakesTwoColumns(t *testing.T) {
	rows := [][]string{{"東京都", "up"}, {"Bonn", "up"}}
	for width, want := range map[int]string{
		10: "東京都  up\nBonn    up\n",
		9:  "東京都\n    up\nBonn\n    up\n",
	} {
		if got := Fit(nil, rows, width); got != want {
			t.Errorf("in %d columns:\n%s", width, got)
		}
	}
}

func TestARowsLastCellDoesNotWidenItsColumn(t *testing.T) {
	rows := [][]string{{"a", "b", "c"}, {"long", "a whole sentence"}, {"a", "bb", "c"}}
	const want = "a     b  c\nlong  a whole sentence\na     bb  c\n"
	if got := Fit(nil, rows, 0); got != want {
		t.Errorf("got:\n%s", got)
	}
}
