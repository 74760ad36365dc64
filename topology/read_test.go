package topology_test

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"hydra/internal/base/sysfs"
	"hydra/internal/fakehost"
	"hydra/topology"
)

// The devices of fakehost.TwoGPUs.
const (
	nearGPU, nearNIC = "0000:23:00.0", "0000:24:00.0"
	farGPU, farNIC   = "0000:81:00.0", "0000:82:00.0"
	firstVF, lastVF  = "0000:24:00.2", "0000:24:00.3"
)

func read(t *testing.T, root fs.FS) *topology.Host {
	t.Helper()
	host, err := topology.Read(root)
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 0.01), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func addresses(devices []*topology.Device) []string {
	var list []string
	for _, d := range devices {
		list = append(list, d.Address)
	}
	return list
}

func expectUnknown(t *testing.T, host *topology.Host, facts ...topology.Fact) {
	t.Helper()
	for _, fact := range facts {
		if host.Unknown[fact] == "" {
			t.Errorf("%s is not reported as unknown: %v", fact, host.Unknown)
		}
	}
}

func TestReadDescribesTheWholeHost(t *testing.T) {
	host := read(t, fakehost.TwoGPUs())
	expect(t, "unknown", host.Unknown, nil)
	expect(t, "IOMMU", host.IOMMU, new(true))
	expect(t, "CPU", host.CPU, topology.CPU{Arch: "x86_64", Vendor: "AuthenticAMD", Family: new(25), Model: new(17)})
	expect(t, "node 1", host.Nodes[1], topology.Node{ID: 1, CPUs: []int{8, 9, 10, 11, 12, 13, 14, 15}, MemoryBytes: new(uint64(64 << 30))})
	expect(t, "GPUs", addresses(host.GPUs()), []string{nearGPU, farGPU})
	expect(t, "NICs", addresses(host.NICs()), []string{nearNIC, farNIC})

	gpu := host.Device(farGPU)
	expect(t, "driver", gpu.Driver, "vfio-pci")
	expect(t, "place", []any{gpu.RootComplex, gpu.Parent.Address, *gpu.NUMANode, *gpu.IOMMUGroup}, []any{"0000:80", "0000:80:00.0", 1, 9})
	expect(t, "link", gpu.Link, &topology.Link{Gbps: 252.06, Speed: new(16.0), Width: new(16)})
	expect(t, "BARs", gpu.BARs, []topology.BAR{{Bytes: 64 << 30, Prefetchable: true, Is64Bit: true}})
	expect(t, "ACS", gpu.Parent.ACS, &topology.ACS{Supported: 0x5f, Enabled: 0x1d})

	nic := host.Device(nearNIC)
	expect(t, "VFs", addresses(nic.SRIOV.VFs), []string{firstVF, lastVF})
	expect(t, "total VFs", nic.SRIOV.TotalVFs, new(127))
	expect(t, "netdevs", nic.Netdevs, []string{"ens1np0"})
	expect(t, "RDMA", nic.RDMA, []*topology.RDMADevice{{
		Name: "mlx5_0", NodeGUID: "0c42:a1ff:fe00:2400", Firmware: "22.39.1002",
		Ports: []topology.RDMAPort{{Number: 1, State: "ACTIVE", LinkLayer: "Ethernet", Gbps: new(200.0), GIDs: []topology.GID{
			{Index: 0, Value: "fe80:0000:0000:0000:0e42:a1ff:fe00:2400", Type: "RoCE v2"},
			{Index: 1, Value: "0000:0000:0000:0000:0000:ffff:0a14:1e01", Type: "RoCE v2"},
		}}},
	}})
	vf := host.Device(lastVF)
	expect(t, "VF", []any{vf.Kind, vf.PF.Address, vf.DeviceID, *vf.IOMMUGroup, *vf.NUMANode, vf.BARs[0].Bytes},
		[]any{topology.KindVF, nearNIC, uint16(0x101e), 7, 0, uint64(1 << 20)})
}

func TestEveryFileSystemGivesTheSameHost(t *testing.T) {
	fake, dir := fakehost.TwoGPUs(), t.TempDir()
	if err := fake.Save(dir); err != nil {
		t.Fatal(err)
	}
	for name, root := range map[string]fs.FS{
		"os.DirFS":          os.DirFS(dir),
		"sysfs.Dir":         sysfs.Dir(dir),
		"without sys/bus":   fake.Without(func(name string) bool { return strings.HasPrefix(name, "sys/bus") }),
		"without sys/class": fake.Without(func(name string) bool { return strings.HasPrefix(name, "sys/class") }),
		"without modalias":  fake.Without(func(name string) bool { return strings.Contains(name, "pci") && path.Base(name) == "modalias" }),
		"without virtfn0":   fake.Without(func(name string) bool { return path.Base(name) == "virtfn0" }),
	} {
		expect(t, name, read(t, root), read(t, fake))
	}
}

func TestVFsAreOrderedByIndex(t *testing.T) {
	vfs := read(t, fakehost.Rails(1, 12, false)).NICs()[0].SRIOV.VFs
	expect(t, "VFs 2 and 10", []string{vfs[2].Netdevs[0], vfs[10].Netdevs[0]}, []string{"ens0v2", "ens0v10"})
}

func TestReadNeverOpensTheFileThatBlocks(t *testing.T) {
	recorder := sysfs.NewRecorder(fakehost.TwoGPUs())
	read(t, recorder)
	dir := "sys/bus/pci/devices/" + nearNIC
	if _, err := fs.ReadFile(recorder.Tree(), dir+"/sriov_totalvfs"); err != nil {
		t.Fatal(err)
	}
	if _, err := fs.ReadFile(recorder.Tree(), dir+"/sriov_numvfs"); err == nil {
		t.Error("sriov_numvfs was read")
	}
}

func TestWithoutRootCapabilitiesAreUnknown(t *testing.T) {
	for name, padding := range map[string]int{"live": 0, "padded by tar": 4096 - 64} {
		fake := fakehost.TwoGPUs()
		for _, entry := range fake.Entries() {
			if path.Base(entry.Path) == "config" {
				fake.AddFile(entry.Path, append(entry.Data[:64:64], make([]byte, padding)...))
			}
		}
		host := read(t, fake)
		port := host.Device(nearGPU).Parent
		if port.CapabilitiesKnown || port.ACS != nil || !strings.Contains(host.Unknown[topology.FactCapabilities], "root") {
			t.Errorf("%s: ACS is %v, known is %v, reasons are %v", name, port.ACS, port.CapabilitiesKnown, host.Unknown)
		}
	}
}

func TestCapabilityListsThatLoopEnd(t *testing.T) {
	fake := fakehost.New(1)
	root := fake.RootComplex(0, 0, 0)
	extended, standard := root.Add(fakehost.ConnectX6), root.Add(fakehost.ConnectX6)
	extended.SetExtended(0x110, 0x0f, 0x100, 0, 0x8000)
	standard.Config[0x40], standard.Config[0x41] = 0x01, 0x40
	host := read(t, fake)
	expect(t, "ATS before the loop", host.Device(extended.Address).ATS, &topology.ATS{Enabled: true})
	expect(t, "ACS", []*topology.ACS{host.Devices[0].ACS, host.Devices[1].ACS}, []*topology.ACS{nil, nil})
}

func TestDevicesThatVanishAreLeftOut(t *testing.T) {
	for gone, want := range map[string][]string{
		farGPU:  {nearGPU, nearNIC, firstVF, lastVF, farNIC},
		firstVF: {nearGPU, nearNIC, lastVF, farGPU, farNIC},
		lastVF:  {nearGPU, nearNIC, firstVF, farGPU, farNIC},
	} {
		// The link in sys/bus was listed, and then the folder went.
		host := read(t, fakehost.TwoGPUs().Without(func(name string) bool { return strings.Contains(name, gone+"/") }))
		var got []string
		for _, d := range host.Devices {
			if d.Kind != topology.KindBridge && d.Kind != topology.KindOther && d.VendorID != 0 {
				got = append(got, d.Address)
			}
		}
		expect(t, "without "+gone, got, want)
		expect(t, "the device itself", host.Device(gone), nil)
	}
}

func TestNUMANodeMinusOne(t *testing.T) {
	for nodes, want := range map[int]topology.Path{1: topology.NODE, 2: ""} {
		fake := fakehost.New(nodes)
		fake.RootComplex(0, 0x00, -1).Port().Add(fakehost.A100)
		fake.RootComplex(0, 0x40, -1).Port().Add(fakehost.ConnectX6)
		host := read(t, fake)
		route := topology.RouteBetween(host.GPUs()[0], host.NICs()[0])
		expect(t, "path", route.Path, want)
		expect(t, "near enough for NCCL", route.NCCLNearEnough, new(false))
		expect(t, "NUMA is unknown", host.Unknown[topology.FactNUMA] != "", want == "")
	}
}

func TestVMDDomainBelongsToTheRootComplexAboveIt(t *testing.T) {
	fake := fakehost.New(1)
	root := fake.RootComplex(0, 0, 0)
	gpu := root.Port().Add(fakehost.A100)
	vmd := fake.RootComplex(0x10000, 0xe0, 0)
	vmd.Dir = root.Add(fakehost.Model{Vendor: 0x8086, Device: 0x201d, Class: 0x010400}).Dir + "/pci10000:e0"
	vmd.Port().Add(fakehost.ConnectX6)
	host := read(t, fake)
	last := host.Devices[len(host.Devices)-1]
	expect(t, "last address", last.Address, "10000:e1:00.0")
	expect(t, "path", topology.PathBetween(host.Device(gpu.Address), last), topology.PHB)
}

func TestKinds(t *testing.T) {
	for name, c := range map[string]struct {
		vendor, device uint16
		class          uint32
		want           topology.Kind
	}{
		"GeForce":           {0x10de, 0x2684, 0x030000, topology.KindGPU},
		"Instinct MI300X":   {0x1002, 0x74a1, 0x120000, topology.KindGPU},
		"Intel Max":         {0x8086, 0x0bd5, 0x038000, topology.KindGPU},
		"virtio-gpu-pci":    {0x1af4, 0x1050, 0x038000, topology.KindGPU},
		"virtio-vga":        {0x1af4, 0x1050, 0x030000, topology.KindOther},
		"bochs-display":     {0x1234, 0x1111, 0x038000, topology.KindOther},
		"Matrox G200":       {0x102b, 0x0536, 0x030000, topology.KindOther},
		"ATI ES1000":        {0x1002, 0x515e, 0x030000, topology.KindOther},
		"GPU audio":         {0x10de, 0x22ba, 0x040300, topology.KindOther},
		"NVSwitch":          {0x10de, 0x22a3, 0x068000, topology.KindNVSwitch},
		"old HCA":           {0x1077, 0x7322, 0x0c0600, topology.KindNIC},
		"passed-through VF": {0x15b3, 0x101e, 0x020000, topology.KindNIC},
	} {
		fake := fakehost.New(1)
		added := fake.RootComplex(0, 0, 0).Port().Add(fakehost.Model{Vendor: c.vendor, Device: c.device, Class: c.class})
		expect(t, name, read(t, fake).Device(added.Address).Kind, c.want)
	}
}

func TestGIDsAfterARemovedAddressAreFound(t *testing.T) {
	const port = "sys/devices/pci0000:00/0000:00:00.0/0000:01:00.0/0000:02:01.0/"
	fake := fakehost.Rails(1, 1, true)
	for _, dir := range []string{"0000:04:00.0/infiniband/mlx5_0", "0000:04:00.2/infiniband/mlx5_1"} {
		fake.Set(port+dir+"/ports/1/gids/4", "0000:0000:0000:0000:0000:ffff:0a00:0001")
	}
	for _, rdma := range read(t, fake).RDMA {
		gids := rdma.Ports[0].GIDs
		expect(t, rdma.Name, []int{len(gids), gids[len(gids)-1].Index}, []int{3, 4})
	}
}

func TestSoftRoCEIsMarked(t *testing.T) {
	fake := fakehost.TwoGPUs()
	fake.AddLink("sys/class/infiniband/lab0", "../../devices/virtual/infiniband/lab0")
	fake.Set("sys/devices/virtual/infiniband/lab0/node_desc", "rxe")
	software := map[string]bool{}
	for _, rdma := range read(t, fake).RDMA {
		software[rdma.Name] = rdma.Software
	}
	expect(t, "software", software, map[string]bool{"lab0": true, "mlx5_0": false, "mlx5_1": false})
}

func TestAThinCaptureSaysWhatItLacks(t *testing.T) {
	host := read(t, fakehost.TwoGPUs().Without(func(name string) bool {
		return !strings.HasPrefix(name, "sys/bus/pci/devices") && path.Base(name) != "modalias"
	}))
	expectUnknown(t, host, topology.FactIOMMU, topology.FactSRIOV, topology.FactDrivers, topology.FactBARs,
		topology.FactLinks, topology.FactCapabilities, topology.FactNUMA, topology.FactInterfaces)
	expect(t, "IOMMU", host.IOMMU, nil)
	expect(t, "NICs, without the VFs", addresses(host.NICs()), []string{nearNIC, farNIC})
}

func TestAHostWithoutGroupsHasNoIOMMU(t *testing.T) {
	host := read(t, fakehost.TwoGPUs().Without(func(name string) bool { return strings.Contains(name, "iommu_group") }))
	expect(t, "IOMMU", host.IOMMU, new(false))
}

func TestReadRefusesAFolderWithoutSysfs(t *testing.T) {
	if _, err := topology.Read(sysfs.NewTree()); err == nil {
		t.Error("an empty folder was read as a host")
	}
}
