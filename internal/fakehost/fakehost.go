// Package fakehost builds the sysfs trees of made-up machines, laid out as the
// kernel lays them out, for tests and benchmarks.
package fakehost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"hydra/internal/base/sysfs"
)

// Host is a machine being built. Its Tree is what topology.Read takes.
type Host struct {
	*sysfs.Tree
	groups, ports int
	nextBus       map[int]int
}

// New returns a machine with that many NUMA nodes of 8 CPUs each, and no devices.
func New(nodes int) *Host {
	h := &Host{Tree: sysfs.NewTree(), nextBus: map[int]int{}}
	h.Set("proc/sys/kernel/hostname", "bench7.lab.example")
	h.Set("sys/kernel/uevent_seqnum", 4711)
	h.AddDir("sys/kernel/iommu_groups")
	h.Set("sys/devices/system/cpu/modalias", "cpu:type:x86,ven0002fam0019mod0011:feature:,0000")
	for _, list := range []string{"online", "possible", "present"} {
		h.Set("sys/devices/system/cpu/"+list, fmt.Sprint("0-", 8*nodes-1))
	}
	h.Set("sys/devices/system/node/online", fmt.Sprint("0-", nodes-1))
	for node := range nodes {
		dir := fmt.Sprint("sys/devices/system/node/node", node)
		h.Set(dir+"/cpulist", fmt.Sprintf("%d-%d", 8*node, 8*node+7))
		h.Set(dir+"/cpumap", mask(8*node, 8))
		h.Set(dir+"/meminfo", fmt.Sprintf("Node %d MemTotal:       67108864 kB", node))
		for cpu := 8 * node; cpu < 8*node+8; cpu++ {
			topology := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
			h.Set(topology+"core_id", cpu%8)
			h.Set(topology+"physical_package_id", node)
			h.Set(topology+"thread_siblings", mask(cpu, 1))
			h.Set(topology+"core_siblings", mask(8*node, 8))
		}
	}
	return h
}

// mask writes a range of CPUs as a sysfs bit mask. The range must lie within one 32-bit word.
func mask(first, count int) string {
	return fmt.Sprintf("%08x", (1<<count-1)<<(first%32)) + strings.Repeat(",00000000", first/32)
}

// Set writes an attribute.
func (h *Host) Set(name string, value any) { h.AddFile(name, fmt.Appendln(nil, value)) }

// link makes a relative link, as sysfs does.
func (h *Host) link(name, to string) {
	target, _ := filepath.Rel(path.Dir(name), to)
	h.AddLink(name, target)
}

// Without returns a copy of the tree without the entries for which drop is true.
func (h *Host) Without(drop func(name string) bool) *sysfs.Tree {
	tree := sysfs.NewTree()
	for _, entry := range h.Entries() {
		if !drop(entry.Path) {
			tree.Add(entry)
		}
	}
	return tree
}

// Save writes the tree to a folder on disk.
func (h *Host) Save(dir string) error {
	for _, entry := range h.Entries() {
		name := filepath.Join(dir, entry.Path)
		err := os.MkdirAll(filepath.Dir(name), 0o755)
		switch entry.Mode {
		case fs.ModeDir:
			err = errors.Join(err, os.MkdirAll(name, 0o755))
		case fs.ModeSymlink:
			err = errors.Join(err, os.Symlink(string(entry.Data), name))
		default:
			err = errors.Join(err, os.WriteFile(name, entry.Data, 0o644))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// TwoGPUs returns a host with two nodes. On node 0 a GPU and a NIC with two VFs
// share a switch. On node 1 a GPU on vfio-pci and a NIC have a root port each.
func TwoGPUs() *Host {
	h := New(2)
	root := h.RootComplex(0, 0x20, 0)
	shared := root.Port().Switch()
	shared.Port().Add(A100)
	shared.Port().Add(ConnectX6).WithNetdev("ens1np0").WithRDMA("mlx5_0").WithVFs(2)
	root = h.RootComplex(0, 0x80, 1)
	root.Port().Add(A100).Bind("vfio-pci")
	root.Port().Add(ConnectX6).WithNetdev("ens2np0").WithRDMA("mlx5_1")
	root.Port().Add(ASPEED)
	return h
}

// Rails returns a host on two nodes where each GPU shares a switch with a NIC
// that has VFs, each with a netdev and, if asked, an RDMA device.
func Rails(rails, vfs int, rdmaOnVFs bool) *Host {
	h := New(2)
	for rail := range rails {
		shared := h.RootComplex(rail/8, rail%8*0x20, 2*rail/rails).Port().Switch()
		shared.Port().Add(A100)
		nic := shared.Port().Add(ConnectX6).WithNetdev(fmt.Sprintf("ens%dnp0", rail)).WithRDMA(fmt.Sprint("mlx5_", rail)).WithVFs(vfs)
		for index, vf := range nic.VFs {
			vf.WithNetdev(fmt.Sprintf("ens%dv%d", rail, index))
			if rdmaOnVFs {
				vf.WithRDMA(fmt.Sprint("mlx5_", rails+rail*vfs+index))
			}
		}
	}
	return h
}
