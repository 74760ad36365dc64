package capture

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"hydra/gpudirect"
	"hydra/internal/base/sysfs"
	"hydra/internal/fakehost"
	"hydra/topology"
)

func written(snapshot *Snapshot) []byte {
	var file bytes.Buffer
	must(0, snapshot.Write(&file))
	return file.Bytes()
}

func textOf(files fs.FS, name string) string {
	return strings.TrimSpace(string(must(fs.ReadFile(files, name))))
}

func TestASnapshotReadsAsItsHostDid(t *testing.T) {
	thin := fakehost.TwoGPUs().Without(func(name string) bool {
		return strings.HasPrefix(name, "sys/kernel") || strings.HasPrefix(name, "sys/class")
	})
	for name, root := range map[string]fs.FS{
		"two GPUs":     fakehost.TwoGPUs(),
		"rails":        fakehost.Rails(2, 5, true),
		"thin":         thin,
		"no PCI":       fakehost.New(1),
		"this machine": sysfs.Dir("/"),
	} {
		got, want := openBytes(t, written(must(Record(root)))).Topology, must(topology.Read(root))
		expectSameHost(t, name, got, want)
	}
}

func TestASnapshotTakesTheSmallFilesOfADiagnosis(t *testing.T) {
	fake := fakehost.TwoGPUs()
	fake.Set("sys/module/nvidia_peermem/version", "570.86.15")
	fake.Set("proc/kallsyms", "ffffffff81000000 T _text\nffffffffc0a01230 T ib_register_peer_memory_client\t[ib_uverbs]")
	fake.Set("proc/cpuinfo", "processor : 0\n\nprocessor : 1")
	fake.Set("proc/modules", "ib_core 507904 1 mlx5_ib, Live 0xffffffffc0a00000")
	patterns := []string{"proc/{cpuinfo,modules}", "sys/kernel/iommu_groups/*/type"}
	first := written(must(Record(fake, patterns...)))
	files := openBytes(t, first).Files
	for name, want := range map[string]string{
		"sys/module/nvidia_peermem/version":                 "570.86.15",
		"sys/bus/pci/devices/0000:23:00.0/iommu_group/type": "identity",
		"proc/kallsyms": "0000000000000000 T ib_register_peer_memory_client\t[ib_uverbs]",
		"proc/cpuinfo":  "processor : 0",
		"proc/modules":  "ib_core 507904",
	} {
		if got := textOf(files, name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if bytes.Contains(first, []byte("sriov_numvfs")) {
		t.Error("sriov_numvfs was taken")
	}
	if !bytes.Equal(written(must(Record(files, patterns...))), first) {
		t.Error("a snapshot of the snapshot differs from it")
	}
}

func TestPatternsForDevicesLeaveOutVFs(t *testing.T) {
	fake := fakehost.New(1)
	pf := fake.RootComplex(0, 0, 0).Port().Add(fakehost.ConnectX6).WithNetdev("ens1").WithRDMA("mlx5_0").WithVFs(1)
	functions := map[string]*fakehost.Function{"mlx5_0": pf, "mlx5_1": pf.VFs[0].WithRDMA("mlx5_1")}
	for name, function := range functions {
		function.Set("power_state", "D0")
		function.Set("infiniband/"+name+"/ports/1/counters/link_downed", 0)
	}
	files := must(Record(fake, EachFunction+"power_state", EachPortsCounter+"link_downed")).Files
	for name, function := range functions {
		for _, file := range []string{"power_state", "infiniband/" + name + "/ports/1/counters/link_downed"} {
			if data, _ := fs.ReadFile(files, function.Dir+"/"+file); (len(data) > 0) != (function == pf) {
				t.Errorf("%s of %s is %q", file, function.Address, data)
			}
		}
	}
}

// testdata/version1.json stands for the files that users keep. Never write it again.
func TestVersion1StillOpens(t *testing.T) {
	opened := must(Open("testdata/version1.json", nil))
	host := opened.Topology
	gpu, nic := host.Device("0000:23:00.0"), host.Device("0000:24:00.0")
	distance := topology.PathBetween(gpu, nic)
	if distance != topology.PIX || len(nic.SRIOV.VFs) != 2 || gpu.Parent.ACS.Enabled != 0x1d || len(host.Unknown) > 0 {
		t.Errorf("got GPU %+v, NIC %+v, unknown %v", gpu, nic, host.Unknown)
	}
	if opened.NVML.GPUs[gpu.Address].Architecture != "ampere" || !bytes.Contains(opened.Facts, []byte("ens1np0")) {
		t.Errorf("got NVML %+v and facts %s", opened.NVML, opened.Facts)
	}
}

func TestBadSnapshotsAreRefused(t *testing.T) {
	whole := string(must(os.ReadFile("testdata/version1.json")))
	expectRefusal(t, strings.NewReader(`{"hydra_snapshot": 2, "text": []}`), "version 2", "newer hydra")
	expectRefusal(t, strings.NewReader(whole[:len(whole)/2]), "cut short")
	expectRefusal(t, strings.NewReader(`{"hydra_snapshot": 1, "text": {"../x": ""}}`), "leads outside")
}

func TestAnonymize(t *testing.T) {
	const uuid = "GPU-5a1c9e02-7b44-4d1e-9f30-0123456789ab"
	fake := fakehost.TwoGPUs()
	fake.RootComplex(1, 0, 0).Add(fakehost.ConnectX6).WithNetdev("enx0c42a1002400")
	fake.Set("proc/cmdline", "root=UUID=feedc0de ip=10.20.30.1 intel_iommu=on")
	fake.Set("proc/version", "Linux version 6.8.0.31 (ann@bench7)")
	fake.Set("proc/driver/nvidia/gpus/0000:23:00.0/information", "GPU UUID: "+uuid+"\nVideo BIOS: 92.00.36.00.01")
	snapshot := must(Record(fake, "proc/{cmdline,version,driver/nvidia/gpus/*/information}"))
	snapshot.NVML.GPUs = map[string]gpudirect.NVMLGPU{"0000:23:00.0": {UUID: uuid}}
	snapshot.Facts = json.RawMessage(`{"id": "c0ffee00c0ffee00", "memory": 18446744073709551615, "kind": "bench7",
		"mac": "0C:42:A1:00:24:00", "zero": "00:00:00:00:00:00", "guid": "0c:42:a1:ff:fe:00:24:00",
		"ipoib": "00:00:10:49:fe:80:00:00:00:00:00:00:0c:42:a1:ff:fe:00:24:00",
		"addresses": ["10.20.30.1/24", "2001:db8:77::beef/64"], "subnet": "10.20.30.0/24", "domain": "payroll",
		"error": "BENCH7.lab.example at 10.20.30.1:16509 or 2001:db8:77::beef: /home/ann/payroll.qcow2", "0000:24:00.0": "0000:24:00.2"}`)
	must(0, snapshot.Anonymize([]string{"payroll"}))
	opened := openBytes(t, written(snapshot))

	everything := string(bytes.Replace(opened.Facts, []byte(`"kind": "bench7"`), nil, 1)) + opened.NVML.GPUs["0000:23:00.0"].UUID
	for _, entry := range snapshot.Files.Entries() {
		everything += entry.Path + "\n" + string(entry.Data)
	}
	for _, secret := range []string{
		"bench7", "lab.example", "payroll", "ann@", "/ann", "0c:42:a1", "0c42:a1", "0e42:a1", "0c42a1",
		"10.20.30", "0a14:1e", "db8:77", "::beef", "feedc0de", "c0ffee00", "5a1c9e02", fakehost.Serial,
	} {
		if strings.Contains(strings.ToLower(everything), strings.ToLower(secret)) {
			t.Errorf("%q is still there", secret)
		}
	}
	for _, kept := range []string{
		"intel_iommu=on", "6.8.0.31", "92.00.36.00.01", "00:00:00:00:00:00", "18446744073709551615", `"0000:24:00.0": "0000:24:00.2"`,
	} {
		if !strings.Contains(everything, kept) {
			t.Errorf("%q is lost", kept)
		}
	}

	var facts struct {
		MAC, GUID, IPoIB string
		Addresses        []netip.Prefix
		Subnet           netip.Prefix
	}
	must(0, json.Unmarshal(opened.Facts, &facts))
	bare := strings.NewReplacer(":", "").Replace
	rdma := opened.Topology.Device("0000:24:00.0").RDMA[0]
	information := textOf(opened.Files, "proc/driver/nvidia/gpus/0000:23:00.0/information")
	for what, pair := range map[string][2]string{
		"MAC":            {facts.MAC, textOf(opened.Files, "sys/class/net/ens1np0/address")},
		"interface name": {"enx" + bare(facts.MAC), opened.Topology.Device("0001:00:00.0").Netdevs[0]},
		"GUID":           {bare(facts.GUID), bare(rdma.NodeGUID)},
		"GUID from MAC":  {facts.GUID, facts.MAC[:9] + "ff:fe" + facts.MAC[8:]},
		"IPoIB":          {facts.IPoIB, "00:00:10:49:fe:80:00:00:00:00:00:00:" + facts.GUID},
		"link-local GID": {bare(rdma.Ports[0].GIDs[0].Value)[18:], bare(facts.GUID)[2:]},
		"IPv4 GID":       {netip.MustParseAddr(rdma.Ports[0].GIDs[1].Value).Unmap().String(), facts.Addresses[0].Addr().String()},
		"subnet":         {facts.Addresses[0].Masked().String(), facts.Subnet.String()},
		"GPU UUID":       {opened.NVML.GPUs["0000:23:00.0"].UUID, strings.Fields(information)[2]},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s is no longer consistent: %s and %s", what, pair[0], pair[1])
		}
	}
	sameDevice := func(a, b *topology.Device) bool {
		sameCapabilities := a.CapabilitiesKnown == b.CapabilitiesKnown && (a.ACS == nil) == (b.ACS == nil)
		return a.Address == b.Address && a.Kind == b.Kind && a.Driver == b.Driver && sameCapabilities
	}
	if !slices.EqualFunc(opened.Topology.Devices, must(topology.Read(fake)).Devices, sameDevice) {
		t.Error("the devices changed")
	}
}

func TestPseudonymsKeepCommonPrefixes(t *testing.T) {
	random, p := rand.New(rand.NewPCG(3, 4)), pseudonyms{[]byte("key")}
	for range 200 {
		a := netip.AddrFrom4([4]byte{10, byte(random.IntN(2)), byte(random.IntN(4)), byte(random.Uint32())})
		b := netip.AddrFrom4([4]byte{10, byte(random.IntN(2)), byte(random.IntN(4)), byte(random.Uint32())})
		bits := 8 + random.IntN(25)
		if netip.PrefixFrom(a, bits).Contains(b) != netip.PrefixFrom(p.address(a), bits).Contains(p.address(b)) {
			t.Fatalf("%s and %s became %s and %s, which differ in sharing a /%d", a, b, p.address(a), p.address(b), bits)
		}
	}
}

func TestAnonymizeCoversTheJournal(t *testing.T) {
	a := newAnonymizer("node7", []string{"db01"})
	got, err := a.json([]byte(`{"soft_rdma": "rxe_enxb8cef6112233", "journal": [
		{"target": "db01/0000:05:10.0", "owners": ["vm db01/0000:05:10.0"], "summary": "attach it to db01"},
		{"after": {"content": "c2VjcmV0"}, "memo": {"image": "/nfs/users/alice/os.qcow2"}}]}`))
	for _, secret := range []string{"b8cef6112233", "db01", "c2VjcmV0", "alice"} {
		if err != nil || strings.Contains(string(got), secret) || !strings.Contains(string(got), `"vm guest1/0000:05:10.0"`) {
			t.Errorf("%s: %s, %v", secret, got, err)
		}
	}
}
