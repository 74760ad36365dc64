package topoview

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hydra/internal/fakehost"
	"hydra/topology"
)

var update = flag.Bool("update", false, "write the files in testdata again")

// read names the devices itself, so that no output depends on the installed pci.ids.
func read(t *testing.T, fake *fakehost.Host) *topology.Host {
	t.Helper()
	host, err := topology.Read(fake)
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range host.Devices {
		d.Name = map[topology.Kind]string{topology.KindGPU: "GA100 [A100]", topology.KindNIC: "MT2892 [ConnectX-6 Dx]"}[d.Kind]
	}
	return host
}

func jsonOf(t *testing.T, v *View) string {
	t.Helper()
	var out bytes.Buffer
	if err := v.WriteJSON(&out); err != nil || !json.Valid(out.Bytes()) {
		t.Fatalf("%v: %s", err, &out)
	}
	return out.String()
}

func expectText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestOutputsOfATwoGPUHost(t *testing.T) {
	host := read(t, fakehost.TwoGPUs())
	v := New(host, false)
	for name, got := range map[string]string{
		"tree.txt": v.Tree(false), "tree-all.txt": New(host, true).Tree(false), "matrix.txt": v.Matrix(false),
		"report.json": jsonOf(t, v), "nccl.xml": v.NCCL(), "graph.dot": v.Dot(), "picture.svg": v.SVG(),
	} {
		if *update {
			if err := os.WriteFile("testdata/"+name, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, _ := os.ReadFile("testdata/" + name)
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s (-want +got; -update accepts it):\n%s", name, diff)
		}
	}
}

func TestColourChangesNothingElse(t *testing.T) {
	v := New(read(t, fakehost.TwoGPUs()), false)
	codes := regexp.MustCompile("\x1b\\[[0-9;]*m")
	for _, draw := range []func(bool) string{v.Tree, v.Matrix} {
		if coloured := draw(true); coloured == draw(false) || codes.ReplaceAllString(coloured, "") != draw(false) {
			t.Errorf("with colour:\n%s\nwithout:\n%s", coloured, draw(false))
		}
	}
}

func TestWideCharactersTakeTwoColumns(t *testing.T) {
	var p page
	p.table([][]cell{{plain("网卡"), plain("a")}, {plain("└─ e\u0301"), plain("b")}, {plain("x"), plain("c")}})
	if want := "网卡  a\n└─ e\u0301  b\nx     c\n"; p.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", p.String(), want)
	}
	for text, want := range map[string]string{"abcde": "abcde", "abc def": "abc…", "网卡网卡": "网卡…"} {
		if got := shorten(text, 5); got != want {
			t.Errorf("%q is shortened to %q, want %q", text, got, want)
		}
	}
}

func TestUnknownIsNeitherZeroNorAPass(t *testing.T) {
	host, err := topology.ParseNCCL([]byte(`<system><cpu numaid="-1"><pci busid="0000:01:00.0">
		<pci busid="0000:02:00.0" class="0x030200"/><pci busid="0000:03:00.0" class="0x020000"/></pci>
		<pci busid="0000:04:00.0" class="0x020000"/></cpu></system>`))
	if err != nil {
		t.Fatal(err)
	}
	v := New(host, false)
	expectText(t, jsonOf(t, v), `"iommu": null`, `"vendor_id":null`, `"driver":null,"numa_node":null,"iommu_group":null`,
		`"bars":null,"acs":null,"ats":null,"sriov":null,"netdevs":null,"rdma":null`, `"path":"unknown"`, `"ceiling_gbps":null`,
		`"nccl_near_enough":true,"nccl_gpudirect":null`)
	expectText(t, v.Tree(false), "NUMA node unknown", "unknown: near enough, if the NIC does RDMA", "ACS and ATS, SR-IOV")
	expectText(t, v.NCCL(), `<cpu numaid="-1">`, `<pci busid="0000:02:00.0" class="0x030200"/>`)
}

func TestNearestNIC(t *testing.T) {
	fake := fakehost.New(1)
	root := fake.RootComplex(0, 0, 0)
	shared := root.Port().Switch()
	shared.Port().Add(fakehost.A100).SetLink("current", "2.5 GT/s PCIe", 16)
	shared.Port().Add(fakehost.Model{Vendor: 0x8086, Device: 0x10c9, Class: 0x020000, Driver: "igb"}).WithNetdev("eno1")
	tree := New(read(t, fake), false).Tree(false)
	expectText(t, tree, "Gen1 x16 (max Gen4 x16)", "NIC0 eno1", "32 Gb/s (max 252 Gb/s)", "no: NIC has no hardware RDMA")

	root.Port().Add(fakehost.ConnectX6).SetLink("max", "16.0 GT/s PCIe", 8).WithRDMA("narrow")
	root.Port().Add(fakehost.ConnectX6).WithRDMA("wide")
	host := read(t, fake)
	if nearest := New(host, false).nearest()[0]; len(nearest) != 1 || interfaceName(nearest[0].nic) != "wide" {
		t.Errorf("the nearest NICs are %+v", nearest)
	}

	shared.Port().Add(fakehost.ConnectX6).Bind("vfio-pci")
	host = read(t, fake)
	expectText(t, New(host, false).Tree(false), "(max 252 Gb/s)  yes")
	host.GPUs()[0].Name = "AD102 [GeForce RTX 4090]"
	expectText(t, New(host, false).Tree(false), "no: GeForce")
	host.GPUs()[0].Name, host.GPUs()[0].DeviceID = "", 0x2b85
	expectText(t, New(host, false).Tree(false), "no: GeForce")
	host.GPUs()[0].Name = "GB20B [GB10]"
	expectText(t, New(host, false).Tree(false), "no: integrated GPU")
}

func TestNCCLFileHasTheHostsPathsAndOnlyWhatNCCLParses(t *testing.T) {
	host := read(t, fakehost.Rails(4, 2, false))
	// As from hwloc XML, which has only the rate.
	host.GPUs()[0].Link, host.GPUs()[0].MaxLink = &topology.Link{Gbps: 126.03}, nil
	file := New(host, true).NCCL()
	if strings.ContainsAny(file, "\t?") {
		t.Errorf("NCCL takes no tab or declaration:\n%s", file)
	}
	expectText(t, file, `link_speed="8.0 GT/s PCIe" link_width="16"`)
	again, err := topology.ParseNCCL([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	for _, gpu := range host.GPUs() {
		for _, nic := range host.NICs() {
			got := topology.PathBetween(again.Device(gpu.Address), again.Device(nic.Address))
			if want := topology.PathBetween(gpu, nic); got != want {
				t.Errorf("%s to %s is %s, want %s", gpu.Address, nic.Address, got, want)
			}
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name = `"><b/>&lt;\N`
	fake := fakehost.TwoGPUs()
	fake.Set("proc/sys/kernel/hostname", name+"\x1b\x00")
	host := read(t, fake)
	host.CPU.Vendor, host.GPUs()[0].Name, host.NICs()[0].RDMA[0].Name = name, name, name
	v := New(host, false)
	for _, document := range []string{v.SVG(), v.NCCL()} {
		var text strings.Builder
		decoder := xml.NewDecoder(strings.NewReader(document))
		for token, err := decoder.Token(); !errors.Is(err, io.EOF); token, err = decoder.Token() {
			switch token := token.(type) {
			case nil:
				t.Fatalf("%v in:\n%s", err, document)
			case xml.CharData:
				text.Write(token)
			case xml.StartElement:
				if token.Name.Local == "b" {
					t.Errorf("a name became an element:\n%s", document)
				}
				for _, attribute := range token.Attr {
					text.WriteString(attribute.Value)
				}
			}
		}
		expectText(t, text.String(), name)
	}
	expectText(t, v.Dot(), `\n\"><b/>&amp;lt;\\N"`)
	expectText(t, v.Tree(false), name+": 2 GPUs")
}

func TestAHostWithNothingToShow(t *testing.T) {
	v := New(read(t, fakehost.New(1)), false)
	expectText(t, v.Tree(false)+v.SVG(), "0 GPUs, 0 NICs", "</svg>")
	expectText(t, v.Matrix(false), "no GPUs or NICs")
	expectText(t, jsonOf(t, v), `"gpus": []`, `"pairs": []`)
}

func TestTheManualsPictureIsCurrent(t *testing.T) {
	const file = "../../../../docs/topology.svg"
	fake := fakehost.Rails(4, 2, false)
	fake.Set("proc/sys/kernel/hostname", "made-up.example")
	want := New(read(t, fake), false).SVG()
	if *update {
		if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(file); string(have) != want {
		t.Error("docs/topology.svg is out of date; run `go test ./cmd/hydra/internal/topoview -update`")
	}
}
