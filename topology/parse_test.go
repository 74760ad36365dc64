package topology_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"hydra/internal/fakehost"
	"hydra/topology"
)

type parser func([]byte) (*topology.Host, error)

func parse(t *testing.T, with parser, text []byte) *topology.Host {
	t.Helper()
	host, err := with(text)
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func output(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	text, err := exec.Command(name, args...).Output()
	if err != nil {
		t.Fatalf("%s %v: %v", name, args, err)
	}
	return text
}

func savedTwoGPUs(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if err := fakehost.TwoGPUs().Save(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func lspciOf(t *testing.T, root string, args ...string) []byte {
	t.Helper()
	return output(t, "lspci", append([]string{"-A", "linux-sysfs", "-O", "sysfs.path=" + root + "/sys/bus/pci"}, args...)...)
}

func lstopoOf(t *testing.T, root string, args ...string) []byte {
	t.Helper()
	command := []string{"HWLOC_FSROOT=" + root, "HWLOC_COMPONENTS=-x86", "lstopo-no-graphics", "--whole-io", "--of", "xml"}
	return output(t, "env", append(command, args...)...)
}

// outline is what every format should agree on.
func outline(host *topology.Host) []string {
	var lines []string
	for _, d := range host.Devices {
		path := topology.PathBetween(d, host.Device(nearGPU))
		lines = append(lines, fmt.Sprint(d.Address, " ", d.Kind, " on ", d.RootComplex, " is ", path))
	}
	return lines
}

func TestLstopoXMLAgreesWithSysfs(t *testing.T) {
	root := savedTwoGPUs(t)
	want := read(t, fakehost.TwoGPUs())
	for _, args := range [][]string{nil, {"--export-xml-flags", "1"}} {
		host := parse(t, topology.ParseHwloc, lstopoOf(t, root, args...))
		expect(t, fmt.Sprint("outline with ", args), outline(host), outline(want))
		expect(t, "CPUs", host.Nodes[1].CPUs, want.Nodes[1].CPUs)
		nic := host.Device(nearNIC)
		got := []any{nic.Netdevs[0], nic.RDMA[0].Name, nic.RDMA[0].Ports[0].State, nic.Link.Gbps}
		expect(t, "NIC", got, []any{"ens1np0", "mlx5_0", "ACTIVE", 252.06})
		expectUnknown(t, host, topology.FactIOMMU, topology.FactCapabilities, topology.FactDrivers, topology.FactSRIOV)
	}
}

func TestLspciTextAgreesWithSysfs(t *testing.T) {
	root := savedTwoGPUs(t)
	want := read(t, fakehost.TwoGPUs())
	for _, args := range []string{"-vvv", "-Dnnvvv", "-nvv", "-vvvxxxx", "-PPvvv"} {
		host := parse(t, topology.ParseLspci, lspciOf(t, root, args))
		expect(t, "outline with "+args, outline(host), outline(want))
		for _, d := range append(want.GPUs(), want.Device(nearGPU).Parent) {
			got := host.Device(d.Address)
			expect(t, args+" "+d.Address,
				[]any{got.VendorID, got.DeviceID, got.Driver, got.IOMMUGroup, got.Link, got.MaxLink, got.ACS, got.CapabilitiesKnown},
				[]any{d.VendorID, d.DeviceID, d.Driver, d.IOMMUGroup, d.Link, d.MaxLink, d.ACS, true})
		}
		expect(t, "BAR size", host.Device(nearGPU).BARs[0].Bytes, 64<<30)
		expect(t, "VFs", addresses(host.Device(nearNIC).SRIOV.VFs), []string{firstVF, lastVF})
	}
}

func TestLesserLspciListingsSayWhatTheyLack(t *testing.T) {
	root := savedTwoGPUs(t)
	pathOf := func(host *topology.Host, gpu, nic string) topology.Path {
		return topology.PathBetween(host.Device(gpu), host.Device(nic))
	}
	hexOnly := parse(t, topology.ParseLspci, lspciOf(t, root, "-xxxx"))
	paths := []topology.Path{pathOf(hexOnly, nearGPU, nearNIC), pathOf(hexOnly, farGPU, farNIC), pathOf(hexOnly, nearGPU, farNIC)}
	expect(t, "paths from hex", paths, []topology.Path{topology.PIX, topology.PHB, ""})
	expectUnknown(t, hexOnly, topology.FactNUMA, topology.FactBARs, topology.FactIOMMU)

	for _, args := range []string{"-v", "-x"} {
		brief := parse(t, topology.ParseLspci, lspciOf(t, root, args))
		expect(t, "path with "+args, pathOf(brief, nearGPU, nearNIC), topology.PIX)
		expectUnknown(t, brief, topology.FactCapabilities)
	}

	noBridges := parse(t, topology.ParseLspci, append(lspciOf(t, root, "-vvv", "-d", "10de:"), lspciOf(t, root, "-vvv", "-d", "15b3:")...))
	expect(t, "path without bridges", pathOf(noBridges, nearGPU, nearNIC), "")
	expectUnknown(t, noBridges, topology.FactTree)
}

// compareHexWithLspci checks hydra's decoding of registers against lspci's.
func compareHexWithLspci(t *testing.T, dump string) (capabilities int) {
	t.Helper()
	text, err := os.ReadFile(dump)
	if err != nil {
		t.Fatal(err)
	}
	hexOnly := regexp.MustCompile(`(?m)^[\t ].*\n`).ReplaceAll(text, nil)
	ours, theirs := parse(t, topology.ParseLspci, hexOnly), parse(t, topology.ParseLspci, output(t, "lspci", "-F", dump, "-Dnnvvv"))
	facts := func(d *topology.Device) []any {
		var total *int
		if d.SRIOV != nil {
			total = d.SRIOV.TotalVFs
		}
		return []any{d.VendorID, d.DeviceID, d.Class >> 8, d.ACS, d.ATS, total, d.RootComplex}
	}
	expect(t, dump, addresses(ours.Devices), addresses(theirs.Devices))
	for i, d := range ours.Devices {
		expect(t, dump+" "+d.Address, facts(d), facts(theirs.Devices[i]))
		// lspci prints no link for a function of the root complex itself.
		if want := theirs.Devices[i]; want.MaxLink != nil {
			expect(t, dump+" "+d.Address, []*topology.Link{d.Link, d.MaxLink}, []*topology.Link{want.Link, want.MaxLink})
		}
		if d.ACS != nil || d.ATS != nil || d.SRIOV != nil {
			capabilities++
		}
	}
	return capabilities
}

func TestCapabilitiesAgreeWithLspci(t *testing.T) {
	dump := filepath.Join(t.TempDir(), "dump")
	if err := os.WriteFile(dump, lspciOf(t, savedTwoGPUs(t), "-xxxx"), 0o644); err != nil {
		t.Fatal(err)
	}
	expect(t, "functions with capabilities", compareHexWithLspci(t, dump), 7)
}

func TestCapabilitiesOfRealDevicesAgreeWithLspci(t *testing.T) {
	dumps, _ := filepath.Glob(fakehost.Corpus(t, "lspci/pciutils-*"))
	capabilities := 0
	for _, dump := range dumps {
		capabilities += compareHexWithLspci(t, dump)
	}
	if capabilities < len(dumps) {
		t.Errorf("only %d functions in %d dumps have ACS, ATS or SR-IOV", capabilities, len(dumps))
	}
}

const ncclHint = `<system version="1">
  <cpu numaid="1" affinity="00000001,00000003" vendor="AuthenticAMD" familyid="175" modelid="1">
    <pci busid="ffff:ff:01.0" class="0x060400">
      <pci busid="0000:0A:00.0" class="0x030200" link_speed="16 GT/s" link_width="8"/>
      <pci busid="0000:0b:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_0" speed="200000" port="1" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:0c:00.0" class="0x020000" link_speed="" link_width="0"><nic><net name="eth0" port="0" gdr="0"/></nic></pci>
  </cpu>
</system>`

func TestParseNCCL(t *testing.T) {
	host := parse(t, topology.ParseNCCL, []byte(ncclHint))
	expect(t, "nodes", host.Nodes, []topology.Node{{ID: 1, CPUs: []int{0, 1, 32}}})
	expect(t, "family", host.CPU.Family, new(25))
	gpu, hca, ethernet := host.Device("0000:0a:00.0"), host.NICs()[0], host.NICs()[1]
	route := topology.RouteBetween(gpu, hca)
	expect(t, "route", []any{route.Path, addresses(route.Bridges), route.NarrowestMax.Link.Gbps, route.Narrowest == nil},
		[]any{topology.PIX, []string{"ffff:ff:01.0"}, 126.03, true})
	expect(t, "path past the CPU", topology.PathBetween(gpu, ethernet), topology.NODE)
	expect(t, "interfaces", []any{hca.RDMA[0].Name, *hca.RDMA[0].Ports[0].Gbps, ethernet.Netdevs[0]}, []any{"mlx5_0", 200.0, "eth0"})
	expectUnknown(t, host, topology.FactTree)
}

func TestParsersNameWhatIsWrong(t *testing.T) {
	const heading = "00:01.0 Ethernet controller: Acme\n"
	for _, c := range []struct {
		with       parser
		text, want string
	}{
		{topology.ParseNCCL, strings.Replace(ncclHint, "0000:0b:00.0", "0b", 1), `line 5: busid="0b"`},
		{topology.ParseNCCL, strings.Replace(ncclHint, "0c:00", "0b:00", 1), "0000:0b:00.0 is listed twice"},
		{topology.ParseNCCL, ncclHint[:200], "unexpected EOF"},
		{topology.ParseNCCL, "<system>" + strings.Repeat("<pci>", 1000), "nest more than"},
		{topology.ParseHwloc, `<topology><object type="Machine"/></topology>`, "no PCI devices"},
		{topology.ParseLspci, heading, "short listing"},
		{topology.ParseLspci, heading + "00: 86 8z\n", "line 2: the hex dump"},
	} {
		if _, err := c.with([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestDamagedTextGivesAnErrorOrAUsableHost(t *testing.T) {
	root := savedTwoGPUs(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		with parser
		text []byte
	}{{topology.ParseNCCL, []byte(ncclHint)}, {topology.ParseHwloc, lstopoOf(t, root)}, {topology.ParseLspci, lspciOf(t, root, "-vvvx")}} {
		for round := range 60 {
			damaged := append([]byte{}, c.text...)
			for range 1 + round/2 {
				if at := random.IntN(len(damaged)); damaged[at] >= '0' && damaged[at] <= '9' || round%2 == 0 {
					damaged[at] = "0129f:. -"[random.IntN(9)]
				}
			}
			host, err := c.with(damaged)
			if err != nil {
				continue
			}
			for _, a := range host.Devices {
				for _, b := range host.Devices {
					if there, back := topology.RouteBetween(a, b).Path, topology.PathBetween(b, a); there != back {
						t.Fatalf("round %d: %s to %s is %s, and back is %s", round, a.Address, b.Address, there, back)
					}
				}
			}
		}
	}
}
