package vf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"hydra/internal/base/problem"
)

// Process is a process that has a device open or, with no PID, a kernel module.
type Process struct {
	PID  int    `json:"pid"`
	Name string `json:"name"`
}

func (p Process) String() string {
	if p.PID == 0 {
		return "the kernel module " + p.Name
	}
	return fmt.Sprintf("process %d (%s)", p.PID, p.Name)
}

// Refusal returns the error that says that p has a device open, with how to end that.
func (p Process) Refusal(device string) error {
	fix := "stop that process first"
	if p.PID == 0 {
		fix = "stop the display manager, and run `modprobe -r " + p.Name + "`"
	}
	return problem.New(fmt.Sprintf("%s has %s open", p, device), fix)
}

// Holders returns, for each of these PCI functions, the processes that have it
// open through VFIO, verbs or a GPU driver. Only root sees every process.
func Holders(addresses ...string) (map[string][]Process, error) {
	devicesByNode := map[string][]string{}
	for _, address := range addresses {
		for _, node := range deviceNodes(address) {
			devicesByNode[node] = append(devicesByNode[node], address)
		}
	}
	holders, err := holdersOf(devicesByNode)
	// With mode setting on, the kernel itself keeps every NVIDIA GPU open.
	if modeset, _ := readAttribute("/sys/module/nvidia_drm/parameters/modeset"); modeset == "Y" && err == nil {
		for _, address := range addresses {
			if linkName(devicePath(address, "driver")) == "nvidia" {
				holders[address] = append(holders[address], Process{Name: "nvidia_drm"})
			}
		}
	}
	return holders, err
}

// holdersOf returns the processes that have each device open. Its argument maps a file in /dev to the devices
// that are opened through it.
func holdersOf(devicesByNode map[string][]string) (map[string][]Process, error) {
	holders := map[string][]Process{}
	if len(devicesByNode) == 0 {
		return holders, nil
	}
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	for _, process := range processes {
		files, _ := process.FileDescriptorTargets() // the process may have just ended, or be another user's
		for _, file := range files {
			for _, device := range devicesByNode[strings.TrimSuffix(file, " (deleted)")] {
				name, _ := process.Comm()
				holder := Process{PID: process.PID, Name: name}
				if !slices.Contains(holders[device], holder) {
					holders[device] = append(holders[device], holder)
				}
			}
		}
	}
	return holders, nil
}

// nodeDirs maps a folder of a function in sysfs to the folder in /dev that has a node for each of its entries.
var nodeDirs = map[string]string{"vfio-dev": "/dev/vfio/devices/", "drm": "/dev/dri/", "infiniband_verbs": "/dev/infiniband/"}

// deviceNodes lists the files in /dev through which a function can be opened.
func deviceNodes(address string) []string {
	var nodes []string
	if IsVFIO(linkName(devicePath(address, "driver"))) {
		nodes = append(nodes, "/dev/vfio/"+linkName(devicePath(address, "iommu_group")))
	}
	for class, dir := range nodeDirs {
		entries, _ := os.ReadDir(devicePath(address, class))
		for _, entry := range entries {
			nodes = append(nodes, dir+entry.Name())
		}
	}
	information, _ := readAttribute(filepath.Join("/proc/driver/nvidia/gpus", address, "information"))
	for line := range strings.Lines(information) {
		if minor, ok := strings.CutPrefix(line, "Device Minor:"); ok {
			nodes = append(nodes, "/dev/nvidia"+strings.TrimSpace(minor))
		}
	}
	return nodes
}

// IsVFIO says whether a driver is vfio-pci or a variant such as mlx5_vfio_pci.
func IsVFIO(driver string) bool {
	return strings.HasSuffix(strings.ReplaceAll(driver, "_", "-"), "vfio-pci")
}

// refuseIfOpen fails if any of these functions is open. Unbinding or removing an open one would block until
// its holder closes it, and no signal ends that wait (vfio_unregister_group_dev in Linux).
func refuseIfOpen(addresses ...string) error {
	holders, err := Holders(addresses...)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if processes := holders[address]; len(processes) > 0 {
			return processes[0].Refusal(address)
		}
	}
	return nil
}
