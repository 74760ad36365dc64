package vm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// Node is a NUMA node of a guest. Nodes and their vCPUs are numbered in order.
type Node struct {
	CPUs   int
	Memory uint64 // bytes
	// Pin is nil for a node that may run anywhere.
	Pin *Pin
}

// Pin ties a guest's node to one of the host's.
type Pin struct {
	Node int
	// CPUs are the host's, and each vCPU may run on any of them.
	CPUs []int
	// Strict forbids memory from other nodes, even when this one runs out.
	Strict bool
}

func (s Spec) addNUMA(domain *libvirtxml.Domain) {
	if s.PageSize != 0 {
		domain.MemoryBacking = &libvirtxml.DomainMemoryBacking{MemoryHugePages: &libvirtxml.DomainMemoryHugepages{
			Hugepages: []libvirtxml.DomainMemoryHugepage{{Size: uint(s.PageSize >> 10), Unit: "KiB"}},
		}}
	}
	if len(s.Nodes) == 0 {
		return
	}
	if !slices.ContainsFunc(s.Nodes, func(node Node) bool { return node.CPUs != s.Nodes[0].CPUs }) {
		domain.CPU.Topology = &libvirtxml.DomainCPUTopology{Sockets: len(s.Nodes), Cores: s.Nodes[0].CPUs, Threads: 1}
	}
	domain.CPU.Numa = &libvirtxml.DomainNuma{}
	var cpuTune libvirtxml.DomainCPUTune
	var numaTune libvirtxml.DomainNUMATune
	var hostCPUs, strictNodes []int
	next := 0
	for id, node := range s.Nodes {
		var vCPUs []int
		for range node.CPUs {
			vCPUs = append(vCPUs, next)
			next++
		}
		domain.CPU.Numa.Cell = append(domain.CPU.Numa.Cell,
			libvirtxml.DomainCell{ID: new(uint(id)), CPUs: numberList(vCPUs), Memory: uint(node.Memory >> 10), Unit: "KiB"})
		if node.Pin == nil {
			continue
		}
		memory := libvirtxml.DomainNUMATuneMemNode{CellID: uint(id), Mode: "preferred", Nodeset: strconv.Itoa(node.Pin.Node)}
		if node.Pin.Strict {
			memory.Mode = "strict"
			strictNodes = append(strictNodes, node.Pin.Node)
		}
		numaTune.MemNodes = append(numaTune.MemNodes, memory)
		hostCPUs = append(hostCPUs, node.Pin.CPUs...)
		if len(node.Pin.CPUs) == 0 {
			continue
		}
		for _, vCPU := range vCPUs {
			pin := libvirtxml.DomainCPUTuneVCPUPin{VCPU: uint(vCPU), CPUSet: numberList(node.Pin.CPUs)}
			cpuTune.VCPUPin = append(cpuTune.VCPUPin, pin)
		}
	}
	if len(strictNodes) == len(s.Nodes) {
		numaTune.Memory = &libvirtxml.DomainNUMATuneMemory{Mode: "strict", Nodeset: numberList(strictNodes)}
	}
	if len(numaTune.MemNodes) > 0 {
		domain.NUMATune = &numaTune
	}
	if len(cpuTune.VCPUPin) > 0 {
		cpuTune.EmulatorPin = &libvirtxml.DomainCPUTuneEmulatorPin{CPUSet: numberList(hostCPUs)}
		domain.CPUTune = &cpuTune
	}
}

// numberList writes a set as libvirt does: 0-3,8.
func numberList(numbers []int) string {
	numbers = slices.Compact(slices.Sorted(slices.Values(numbers)))
	var runs []string
	for len(numbers) > 0 {
		length := 1
		for length < len(numbers) && numbers[length] == numbers[0]+length {
			length++
		}
		run := strconv.Itoa(numbers[0])
		if length > 1 {
			run = fmt.Sprintf("%d-%d", numbers[0], numbers[length-1])
		}
		runs, numbers = append(runs, run), numbers[length:]
	}
	return strings.Join(runs, ",")
}
