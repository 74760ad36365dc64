package host

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"

	"hydra/internal/fakehost"
	"hydra/topology"
)

var threeNodes = []topology.Node{{ID: 0}, {ID: 1}, {ID: 2}}

func saved(t *testing.T, fake *fakehost.Host) string {
	t.Helper()
	root := t.TempDir()
	if err := fake.Save(root); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestMemoryAvailable(t *testing.T) {
	fake := fakehost.New(1)
	fake.Set("proc/meminfo", "MemTotal:  4096 kB\nMemAvailable:  3072 kB\nHugePages_Total:  0")
	fake.Set("old/meminfo", "MemTotal:  4096 kB")
	root := saved(t, fake)
	if got, err := memoryAvailable(filepath.Join(root, "proc")); err != nil || *got != 3<<20 {
		t.Errorf("got %v, %v", got, err)
	}
	for _, dir := range []string{"old", "absent"} {
		if got, err := memoryAvailable(filepath.Join(root, dir)); got != nil || !strings.Contains(fmt.Sprint(err), "no MemAvailable") {
			t.Errorf("%s gives %v, %v", dir, got, err)
		}
	}
}

func TestANodeWithoutHugePagesDoesNotHideThoseOfTheNext(t *testing.T) {
	fake := fakehost.New(2)
	fake.Set("proc/meminfo", "Hugepagesize:  2048 kB\nHugetlb:  0 kB")
	const node1 = nodesDir + "/node1/"
	fake.Set(node1+"meminfo", strings.Join([]string{
		"Node 1 MemTotal:       9000 kB",
		"Node 1 MemFree:        1000 kB",
		"Node 1 Active:          500 kB",
		"Node 1 Active(file):     20 kB",
		"Node 1 Inactive(file):    4 kB",
		"Node 1 HugePages_Free:    3",
	}, "\n"))
	fake.Set(node1+"hugepages/hugepages-2048kB/nr_hugepages", 8)
	fake.Set(node1+"hugepages/hugepages-2048kB/free_hugepages", 3)
	fake.Set(node1+"hugepages/hugepages-1048576kB/free_hugepages", 2)
	want := map[int]NodeMemory{
		0: {HugePages: map[uint64]uint64{}},
		1: {Available: 1 << 20, HugePages: map[uint64]uint64{2 << 20: 6 << 20, 1 << 30: 2 << 30}},
	}
	if diff := cmp.Diff(want, nodeMemory(saved(t, fake), threeNodes)); diff != "" {
		t.Error(diff)
	}
}

func TestThreadSiblings(t *testing.T) {
	fake := fakehost.New(3)
	addCPU := func(id, node, socket int, core any) {
		dir := fmt.Sprint("sys/devices/system/cpu/cpu", id)
		fake.AddLink(fmt.Sprintf("%s/node%d/cpu%d", nodesDir, node, id), fmt.Sprint("../../cpu/cpu", id))
		fake.Set(dir+"/topology/physical_package_id", socket)
		fake.Set(dir+"/topology/core_id", core)
	}
	// Node 0 has two cores of two threads, one of which is offline.
	addCPU(2, 0, 0, 0)
	addCPU(10, 0, 0, 0)
	addCPU(3, 0, 0, 1)
	addCPU(11, 0, 0, 1)
	fake.Set("sys/devices/system/cpu/cpu11/online", 0)
	// Node 1 spans two sockets, each with a core 0.
	addCPU(4, 1, 1, 0)
	addCPU(5, 1, 2, 0)
	// The cores of node 2 cannot be read.
	addCPU(6, 2, 3, "")
	want := map[int][][]int{0: {{2, 10}, {3}}, 1: {{4}, {5}}}
	if diff := cmp.Diff(want, threadSiblings(t.Context(), saved(t, fake), threeNodes)); diff != "" {
		t.Error(diff)
	}
}

// ghw takes hold of stderr when the program starts, so only another process can see what it prints.
func TestGhwPrintsNoWarnings(t *testing.T) {
	output, err := exec.Command(os.Args[0], "-test.run=^TestThreadSiblings$").CombinedOutput()
	if err != nil || strings.Contains(string(output), "WARN") {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestFactsWithoutThreadSiblingsKeepTheirHugePages(t *testing.T) {
	var facts Facts
	err := json.Unmarshal([]byte(`{"nodes": {"1": {"available": 5, "huge_pages": {"2097152": 6291456}}}}`), &facts)
	if err != nil || facts.Nodes[1].HugePages[2<<20] != 6<<20 || facts.ThreadSiblings != nil {
		t.Errorf("got %+v, %v", facts, err)
	}
}

func TestTheSSHSessionIsFoundAboveSudo(t *testing.T) {
	fake := fakehost.New(1)
	addProcess := func(pid, parent int, name, environment string) {
		fake.Set(fmt.Sprintf("proc/%d/stat", pid), fmt.Sprintf("%d (%s) S %d%s", pid, name, parent, strings.Repeat(" 0", 48)))
		if environment != "" {
			fake.AddFile(fmt.Sprintf("proc/%d/environ", pid), []byte(environment))
		}
	}
	addProcess(10, 1, "bash", "TERM=xterm\x00SSH_CONNECTION=192.0.2.7 50000 192.0.2.1 2222\x00")
	addProcess(20, 10, "sudo) S 1 (", "")
	addProcess(30, 20, "hydra", "SUDO_USER=ann\x00")
	addProcess(40, 1, "cron", "SSH_CONNECTION=\x00")
	proc, err := procfs.NewFS(filepath.Join(saved(t, fake), "proc"))
	if err != nil {
		t.Fatal(err)
	}
	for pid, want := range map[int][]session{
		30: {{local: net.ParseIP("192.0.2.1"), peer: net.ParseIP("192.0.2.7")}},
		40: nil,
		50: nil,
	} {
		if diff := cmp.Diff(want, sessionOfProcess(proc, pid), cmp.AllowUnexported(session{})); diff != "" {
			t.Errorf("process %d: %s", pid, diff)
		}
	}
}
