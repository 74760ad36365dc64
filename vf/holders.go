package vf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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

// Refusal is the error for a device that p has open.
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
	functions := map[string][]string{}
	for _, address := range addresses {
		for _, node := range deviceNodes(address) {
			functions[node] = append(functions[node], address)
		}
	}
	holders, err := holdersOf(functions)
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

// holdersOf takes the devices behind each file in /dev.
func holdersOf(functions map[string][]string) (map[string][]Process, error) {
	holders := map[string][]Process{}
	if len(functions) == 0 {
		return holders, nil
	}
	pids, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range pids {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		for _, file := range openFiles(entry.Name()) {
			for _, address := range functions[file] {
				name, _ := readAttribute(filepath.Join("/proc", entry.Name(), "comm"))
				if process := (Process{PID: pid, Name: name}); !slices.Contains(holders[address], process) {
					holders[address] = append(holders[address], process)
				}
			}
		}
	}
	return holders, nil
}

// openFiles is empty for a process that has just ended.
func openFiles(pid string) []string {
	dir := filepath.Join("/proc", pid, "fd")
	descriptors, _ := os.ReadDir(dir)
	var files []string
	for _, descriptor := range descriptors {
		if file, err := os.Readlink(filepath.Join(dir, descriptor.Name())); err == nil {
			files = append(files, strings.TrimSuffix(file, " (deleted)"))
		}
	}
	return files
}

// deviceNodes lists the files in /dev through which a function can be opened.
func deviceNodes(address string) []string {
	var nodes []string
	if IsVFIO(linkName(devicePath(address, "driver"))) {
		nodes = append(nodes, "/dev/vfio/"+linkName(devicePath(address, "iommu_group")))
	}
	for class, dir := range map[string]string{"vfio-dev": "/dev/vfio/devices/", "drm": "/dev/dri/", "infiniband_verbs": "/dev/infiniband/"} {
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

// refuseIfOpen guards writes that would wait for the holder, past any signal.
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
