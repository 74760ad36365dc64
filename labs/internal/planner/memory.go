package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/docker/go-units"

	"hydra/internal/base/problem"
	"hydra/labs/internal/record"
	"hydra/vm"
)

const (
	qemuOverhead = 128 * units.MiB
	anyNode      = -1
)

// supply is memory of one page size, 0 for ordinary pages, on one node or any.
type supply struct {
	node     int
	pageSize uint64
}

// budget has the bytes that are left of each supply that is known.
type budget map[supply]int64

func (b budget) add(s supply, bytes int64) {
	if _, known := b[s]; known {
		b[s] += bytes
	}
}

func (b budget) charge(machine *record.Machine, sign int64) {
	b.add(supply{anyNode, 0}, -sign*qemuOverhead)
	b.add(supply{anyNode, machine.PageSize}, -sign*int64(machine.Memory))
	for node, bytes := range machine.Bound {
		b.add(supply{node, machine.PageSize}, -sign*int64(bytes))
	}
}

func (p *planner) memoryBudget() budget {
	b := budget{}
	if available := p.Host.MemoryAvailable; available != nil {
		b[supply{anyNode, 0}] = int64(*available)
	}
	for id, node := range p.Host.Nodes {
		b[supply{id, 0}] = int64(node.Available)
		for _, size := range []uint64{2 * units.MiB, units.GiB} {
			b[supply{id, size}] = int64(node.HugePages[size])
			b[supply{anyNode, size}] += int64(node.HugePages[size])
		}
	}
	for _, old := range p.stopped {
		b.charge(old, -1)
	}
	return b
}

// planMemory allows no overcommit: VFIO pins all of a guest's memory at once,
// and the kernel would kill some other process to find it. For that reason, too,
// memory is bound to a node only if it fits there.
func (p *planner) planMemory() error {
	had := p.memoryBudget()
	left := maps.Clone(had)
	for _, machine := range p.Machines {
		if p.keepsRunning(machine) {
			continue
		}
		machine.Bound = nil
		for _, node := range p.shapes[machine].nodes {
			if node.Pin != nil {
				p.bind(machine, node, left)
			}
		}
		left.charge(machine, 1)
	}
	for _, s := range slices.SortedFunc(maps.Keys(left), func(a, b supply) int { return b.node - a.node }) {
		if left[s] < 0 {
			return shortOf(s, had[s]-left[s], had[s])
		}
	}
	return nil
}

func (p *planner) bind(machine *record.Machine, node vm.Node, left budget) {
	if room, known := left[supply{node.Pin.Node, 0}]; known && machine.PageSize == 0 && room < int64(node.Memory)+qemuOverhead {
		p.note("NUMA node %d has too little free memory for %s, which may get some from another node", node.Pin.Node, machine.Name)
		left[supply{node.Pin.Node, 0}] = 0
		return
	}
	if machine.Bound == nil {
		machine.Bound = map[int]uint64{}
	}
	machine.Bound[node.Pin.Node] = node.Memory
}

func shortOf(s supply, need, have int64) error {
	size := func(bytes int64) string { return units.BytesSize(float64(bytes)) }
	if s.pageSize == 0 {
		return problem.New(fmt.Sprintf("the VMs need %s of memory, QEMU's own included, and the host has %s available", size(need), size(have)),
			"lower `memory:` in the lab file, or stop other VMs")
	}
	where, dir := "the host", "/sys/kernel/mm"
	if s.node != anyNode {
		where, dir = fmt.Sprint("NUMA node ", s.node), fmt.Sprint("/sys/devices/system/node/node", s.node)
	}
	return problem.New(fmt.Sprintf("the VMs need %s in huge pages of %s, and %s has %s free", size(need), size(int64(s.pageSize)), where, size(have)),
		fmt.Sprintf("raise %s/hugepages/hugepages-%dkB/nr_hugepages by %d, or remove `hugepages:`", dir, s.pageSize>>10, uint64(need-have)/s.pageSize))
}
