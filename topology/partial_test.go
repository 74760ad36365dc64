package topology_test

import (
	"fmt"
	"strings"
	"testing"

	"hydra/topology"
)

// These captures show less than the whole machine does.

func hwlocDevice(address, kind string) string {
	return fmt.Sprintf(`<object type="PCIDev" pci_busid="%s" pci_type="%s [0000:0000] a1"/>`, address, kind)
}

const hwlocGPU, hwlocNIC = "0302 [10de:20b0]", "0200 [15b3:101d]"

func TestHwlocFromAJobOnOneSocket(t *testing.T) {
	host := parse(t, topology.ParseHwloc, []byte(`<topology version="2.0">
	<object type="Machine" cpuset="0x1" nodeset="0x1" complete_nodeset="0x3">
		<object type="Package" cpuset="0x1" nodeset="0x1"><object type="NUMANode" os_index="0" cpuset="0x1"/>
			<object type="Bridge" bridge_pci="0000:[10-10]">`+hwlocDevice("0000:10:00.0", hwlocGPU)+`</object></object>
		<object type="Package" cpuset="0x0" complete_cpuset="0x2" nodeset="0x0" complete_nodeset="0x2">
			<object type="Bridge" bridge_pci="0000:[90-90]">`+hwlocDevice("0000:90:00.0", hwlocNIC)+`</object></object>
	</object></topology>`))
	expect(t, "path", topology.PathBetween(host.GPUs()[0], host.NICs()[0]), topology.SYS)
	expect(t, "nodes", len(host.Nodes), 2)
}

func TestTheVFsOfAGPUAreNotGPUs(t *testing.T) {
	devices := ""
	for _, address := range []string{"0000:10:00.0", "0000:10:00.4", "0000:10:01.0", "0000:20:00.0", "0000:20:01.0"} {
		devices += hwlocDevice(address, hwlocGPU)
	}
	host := parse(t, topology.ParseHwloc, []byte(`<topology version="2.0"><object type="Machine">`+devices+`</object></topology>`))
	expect(t, "GPUs", addresses(host.GPUs()), []string{"0000:10:00.0", "0000:20:00.0", "0000:20:01.0"})
}

func TestLspciWithoutRootStillHasRootComplexes(t *testing.T) {
	host := parse(t, topology.ParseLspci, []byte(`00:00.0 System peripheral [0880]: Intel Corporation Device [8086:09a2]
	Control: I/O- Mem+ BusMaster+
	Capabilities: <access denied>

16:02.0 PCI bridge [0604]: Intel Corporation Device [8086:347a]
	Bus: primary=16, secondary=17, subordinate=17, sec-latency=0

16:04.0 PCI bridge [0604]: Intel Corporation Device [8086:347c]
	Bus: primary=16, secondary=18, subordinate=18, sec-latency=0

17:00.0 3D controller [0302]: NVIDIA Corporation Device [10de:20b0]
	Control: I/O- Mem+ BusMaster+
	Capabilities: <access denied>

18:00.0 Ethernet controller [0200]: Mellanox Technologies Device [15b3:101d]
	Control: I/O- Mem+ BusMaster+
	Capabilities: <access denied>
`))
	expect(t, "path", topology.PathBetween(host.GPUs()[0], host.NICs()[0]), topology.PHB)
}

func TestAnLspciListingThatIsCutShortSaysSo(t *testing.T) {
	const top = `00:00.0 Host bridge: Intel Corporation Device 09a2
	Control: I/O- Mem-
`
	const port = `00:01.0 PCI bridge: Intel Corporation Device 352a
	Control: I/O+ Mem+
	Bus: primary=00, secondary=01, subordinate=01, sec-latency=0
	Capabilities: [40] Express (v2) Root Port (Slot+), MSI 00
		LnkSta:	Speed 16GT/s, Width x16
			TrErr- Train- SlotClk+ DLActive+ BWMgmt- ABWMgmt-
`
	const heading = "01:00.0 3D controller: NVIDIA Corporation Device 2330\n"
	for listing, want := range map[string]string{
		top + port:           "0000:00:01.0 has a live link to bus 01",
		top + port + heading: "only the first lines of 0000:01:00.0",
		top + port + heading + "\tControl: I/O- Mem+":        "",
		top + strings.Replace(port, "Active+", "Active-", 1): "", // an empty slot
		port: "", // someone asked lspci for one device
	} {
		got := parse(t, topology.ParseLspci, []byte(listing)).Unknown[topology.FactDevices]
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q, for\n%s", got, want, listing)
		}
	}
}
