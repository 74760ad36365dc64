// Package placement chooses GPUs and the ports that serve them, for all of a
// lab's VMs together. It is deterministic.
package placement

import (
	"slices"

	"hydra/topology"
)

// Any is a Slot's GPU when the choice is free, and None is the port of a Need
// that cannot be served.
const (
	Any  = -1
	None = -1
)

// Problem refers to GPUs and ports by their index. It has a GPU for every slot.
type Problem struct {
	GPUs  []*topology.Device
	Ports []Port
	Slots []Slot
}

// Port is a PF that can serve GPUs.
type Port struct {
	*topology.Device
	// Free is how many more needs it can serve, and Load how many it serves already.
	Free, Load int
	RDMA, Live bool
}

// Slot is a VM's wish for one GPU. A VM's slots follow each other.
type Slot struct {
	VM      int
	GPU     int
	Require Requirement
	// Needs has, for each NIC that is to serve the GPU, the ports that it may use.
	Needs [][]int
}

// Solution has a GPU for each slot, and a port for each of its needs.
type Solution struct {
	GPUs  []int
	Ports [][]int
	// BestPaths says that no solution serves more needs or has better paths.
	BestPaths bool
	cost      cost
}

// HasBetterPathsThan compares the solutions of two problems with the same slots.
func (s Solution) HasBetterPathsThan(other Solution) bool {
	return slices.Compare(s.cost[:gpusAcrossNodes], other.cost[:gpusAcrossNodes]) < 0
}

// The terms of a cost, gravest first.
const (
	unserved = iota
	unmet
	unknownPaths
	sysPaths
	nodePaths
	phbPaths
	pxbPaths
	gpusAcrossNodes
	gpuDistance
	linksDown
	squaredLoad
	terms
)

// cost is compared term by term, so no amount of a lesser evil outweighs a greater.
type cost [terms]int32

func (c cost) plus(other cost) cost {
	for i := range c {
		c[i] += other[i]
	}
	return c
}

func (c cost) minus(other cost) cost {
	for i := range c {
		c[i] -= other[i]
	}
	return c
}

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

func (c cost) less(other cost) bool { return c.compare(other) < 0 }

func servingCost(gpu *topology.Device, port Port, require Requirement) (c cost) {
	if distance := topology.PathBetween(gpu, port.Device).Distance(); distance > 0 {
		c[pxbPaths+1-distance] = 1
	}
	if require.Unmet(gpu, port) != "" {
		c[unmet] = 1
	}
	if !port.Live {
		c[linksDown] = 1
	}
	return c
}

func sharingCost(a, b *topology.Device) (c cost) {
	path := topology.PathBetween(a, b)
	if path == topology.SYS {
		c[gpusAcrossNodes] = 1
	}
	c[gpuDistance] = int32(path.Distance())
	return c
}

// loadCost is what one more need adds to the square of a port's load.
func loadCost(load int) cost { return cost{squaredLoad: int32(2*load + 1)} }
