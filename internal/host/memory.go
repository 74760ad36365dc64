package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"hydra/topology"
)

// NodeMemory is what a NUMA node has to give.
type NodeMemory struct {
	// Available counts free memory and the file cache.
	Available uint64 `json:"available"`
	// HugePages is the bytes in free huge pages, by their size.
	HugePages map[uint64]uint64 `json:"huge_pages,omitempty"`
}

func memoryAvailable() (*uint64, error) {
	sizes, err := readMeminfo("/proc/meminfo")
	if available, ok := sizes["MemAvailable"]; ok {
		return &available, nil
	}
	return nil, errors.Join(err, errors.New("/proc/meminfo gives no MemAvailable"))
}

// nodeMemory leaves out a node that it cannot read.
func nodeMemory(hardware *topology.Host) map[int]NodeMemory {
	nodes := map[int]NodeMemory{}
	for _, node := range hardware.Nodes {
		dir := fmt.Sprint("/sys/devices/system/node/node", node.ID)
		sizes, err := readMeminfo(dir + "/meminfo")
		if err != nil {
			continue
		}
		memory := NodeMemory{Available: sizes["MemFree"] + sizes["Active(file)"] + sizes["Inactive(file)"], HugePages: map[uint64]uint64{}}
		pools, _ := filepath.Glob(dir + "/hugepages/*")
		for _, pool := range pools {
			free, _ := os.ReadFile(pool + "/free_hugepages")
			var kib, count uint64
			if _, err := fmt.Sscanf(filepath.Base(pool)+" "+string(free), "hugepages-%dkB %d", &kib, &count); err == nil {
				memory.HugePages[kib<<10] = count * kib << 10
			}
		}
		nodes[node.ID] = memory
	}
	return nodes
}

func readMeminfo(path string) (map[string]uint64, error) {
	text, err := os.ReadFile(path)
	sizes := map[string]uint64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		var kib uint64
		if _, err := fmt.Sscanf(value, "%d kB", &kib); err == nil {
			sizes[name[strings.LastIndex(name, " ")+1:]] = kib << 10
		}
	}
	return sizes, err
}
