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

// Problem is the input of Solve. Slots and solutions refer to its GPUs and ports by index. It must have at least
// as many GPUs as slots.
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

// Slot is a VM's request for one GPU. The slots of one VM must be adjacent.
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

// HasBetterPathsThan says whether s serves more needs, meets more requirements or has nearer paths than other.
// Both must solve problems with the same slots.
func (s Solution) HasBetterPathsThan(other Solution) bool {
	return slices.Compare(s.cost[:gpusAcrossNodes], other.cost[:gpusAcrossNodes]) < 0
}

// These index the terms of a cost, from the most important to the least.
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

// cost measures how bad a choice is. Costs are compared term by term, so no amount of a later term outweighs an
// earlier one.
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

// servingCost returns the cost of serving a GPU through a port.
func servingCost(gpu *topology.Device, port Port, require Requirement) (c cost) {
	if distance := topology.PathBetween(gpu, port.Device).Distance(); distance > 0 {
		// PXB has the distance 1, and each farther path has the term before.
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

// sharingCost returns the cost of giving two GPUs to one VM.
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
