package capture

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hydra/internal/base/problem"
	"hydra/internal/fakehost"
	"hydra/topology"
)

func TestEveryRealCaptureOpensOrIsRefusedWithItsReason(t *testing.T) {
	refusals := map[string]string{".console": "lstopo", ".ttar": "ttar", "h100-sys-class-infiniband.tar.gz": "no sys folder"}
	for _, folder := range []string{"sysfs", "hwloc", "nccl", "lspci"} {
		for _, name := range must(filepath.Glob(fakehost.Corpus(t, folder+"/*"))) {
			t.Run(filepath.Base(name), func(t *testing.T) {
				t.Parallel()
				opened, err := Open(name, nil)
				if reason := cmp.Or(refusals[filepath.Ext(name)], refusals[filepath.Base(name)]); reason != "" {
					if !problem.IsInput(err) || !strings.Contains(err.Error(), reason) {
						t.Errorf("got %v, want a refusal that mentions %q", err, reason)
					}
				} else if err != nil || len(opened.Topology.Devices) == 0 {
					t.Errorf("got no devices: %v", err)
				}
			})
		}
	}
}

func TestRealCapturesHaveTheirPublishedCounts(t *testing.T) {
	for name, want := range map[string]string{
		"hwloc/dgx2h-full.xml":             "16 GPUs, 0 VFs, 2 nodes",
		"lspci/dell-8xh100-cx7.vvv.txt":    "8 GPUs, 0 VFs, 2 nodes",
		"nccl/rccl-8p_940vm.xml":           "8 GPUs, 0 VFs, 2 nodes",
		"sysfs/dell-2numa-64vfs.tgz":       "0 GPUs, 64 VFs, 2 nodes",
		"sysfs/ghw-xeon-l5640-8vfs.tar.gz": "0 GPUs, 8 VFs, 2 nodes",
		"hwloc/juwels-booster-hwloc1.xml":  "4 GPUs, 0 VFs, 8 nodes",
	} {
		host := must(Open(fakehost.Corpus(t, name), nil)).Topology
		vfs := slices.DeleteFunc(slices.Clone(host.Devices), func(d *topology.Device) bool { return d.Kind != topology.KindVF })
		if got := fmt.Sprintf("%d GPUs, %d VFs, %d nodes", len(host.GPUs()), len(vfs), len(host.Nodes)); got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}

func TestPathsAgreeWithNvidiaSMI(t *testing.T) {
	for _, c := range []struct {
		capture, matrix string
		cells           int
	}{
		{"nccl/dgx-a100.xml", "nvidia-smi/dgx-a100.topo.txt", 162},
		{"hwloc/juwels-booster.xml", "nvidia-smi/juwels-booster.topo-mp.txt", 28},
	} {
		host := must(Open(fakehost.Corpus(t, c.capture), nil)).Topology
		named := map[string]*topology.Device{}
		for i, gpu := range host.GPUs() {
			named[fmt.Sprint("GPU", i)] = gpu
		}
		for _, nic := range host.NICs() {
			for _, rdma := range nic.RDMA {
				named[rdma.Name] = nic
			}
		}
		lines := strings.Split(string(must(os.ReadFile(fakehost.Corpus(t, c.matrix)))), "\n")
		columns := slices.DeleteFunc(strings.Fields(lines[0]), func(name string) bool { return named[name] == nil })
		compared := 0
		for row, from := range columns {
			cells := strings.Fields(lines[1+row])[1:]
			for column := row + 1; column < len(columns); column++ {
				if strings.HasPrefix(cells[column], "NV") {
					continue
				}
				compared++
				if got := topology.PathBetween(named[from], named[columns[column]]); string(got) != cells[column] {
					t.Errorf("%s: %s to %s is %s, want %s", c.capture, from, columns[column], got, cells[column])
				}
			}
		}
		if compared != c.cells {
			t.Errorf("%s: compared %d cells, want %d", c.capture, compared, c.cells)
		}
	}
}

func TestArchivesAgreeWithHwlocsReadingOfThem(t *testing.T) {
	const name = "sysfs/hwloc-32em64t-2n8c+dax+nvme+mic+dimms"
	ours := must(Open(fakehost.Corpus(t, name+".tar.bz2"), nil)).Topology
	theirs := must(Open(fakehost.Corpus(t, name+".expected.xml"), nil)).Topology
	for _, a := range theirs.NICs() {
		for _, b := range theirs.NICs() {
			if got, want := topology.PathBetween(ours.Device(a.Address), ours.Device(b.Address)), topology.PathBetween(a, b); got != want {
				t.Errorf("%s to %s is %q, want %q", a.Address, b.Address, got, want)
			}
		}
	}
}
