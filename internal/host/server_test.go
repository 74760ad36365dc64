package host

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"
)

func TestTheServerIsNamedWithoutItsSerialNumber(t *testing.T) {
	dell := map[string]string{
		"sys_vendor": "Dell Inc.", "product_name": "PowerEdge XE9680", "bios_version": "2.1.3",
		"product_serial": "SERIAL42", "product_uuid": "4c4c4544-0042-3510-8052-b4c04f385633",
	}
	for name, test := range map[string]struct {
		dmi  map[string]string
		want Server
	}{
		"all is known":        {dell, Server{Model: "Dell Inc. PowerEdge XE9680", BIOSVersion: "2.1.3"}},
		"nothing is known":    {nil, Server{}},
		"only the vendor":     {map[string]string{"sys_vendor": "Dell Inc."}, Server{}},
		"only the product":    {map[string]string{"product_name": "DGXH100"}, Server{Model: "DGXH100"}},
		"the vendor repeated": {map[string]string{"sys_vendor": "HP", "product_name": "HP Z8"}, Server{Model: "HP Z8"}},
	} {
		root, files := t.TempDir(), fstest.MapFS{}
		for file, value := range test.dmi {
			files["sys/class/dmi/id/"+file] = &fstest.MapFile{Data: []byte(value + "\n")}
		}
		if err := os.CopyFS(root, files); err != nil {
			t.Fatal(err)
		}
		if live, captured := ReadServer(root), ServerIn(files); live != test.want || captured != test.want {
			t.Errorf("%s: got %+v on the machine and %+v from its files, want %+v", name, live, captured, test.want)
		}
	}
}

// ghw keeps the stderr that the process started with, so only another process can see what it writes.
func TestReadingTheServerWritesNoWarnings(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTheServerIsNamedWithoutItsSerialNumber$")
	var stderr strings.Builder
	child.Stderr = &stderr
	if err := child.Run(); err != nil || stderr.Len() > 0 {
		t.Errorf("%v: %s", err, &stderr)
	}
}
