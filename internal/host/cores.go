package host

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/jaypipes/ghw"
	"github.com/jaypipes/ghw/pkg/cpu"

	"hydra/topology"
)

// threadSiblings returns the cores of each NUMA node of the machine at root, each as the list of its
// online CPUs. It leaves out a node that has no CPUs or cannot be read.
func threadSiblings(ctx context.Context, root string, nodes []topology.Node) map[int][][]int {
	ctx = ghw.WithChroot(root)(ctx)
	ctx = ghw.WithLogger(slog.New(slog.DiscardHandler))(ctx)
	byNode := map[int][][]int{}
	for _, node := range nodes {
		cores, err := cpu.CoresForNode(ctx, node.ID)
		// ghw gives the ID -1 to the CPUs whose core it could not read.
		if err != nil || slices.ContainsFunc(cores, func(core *cpu.ProcessorCore) bool { return core.ID < 0 }) {
			continue
		}
		for _, core := range cores {
			byNode[node.ID] = append(byNode[node.ID], splitBySocket(root, core.LogicalProcessors)...)
		}
		slices.SortFunc(byNode[node.ID], func(a, b []int) int { return cmp.Compare(a[0], b[0]) })
	}
	return byNode
}

// splitBySocket groups CPUs by their socket, each group in ascending order. ghw groups a node's CPUs by
// core_id alone (CoresForNode in pkg/cpu/cpu_linux.go), which repeats if the node spans several sockets.
func splitBySocket(root string, cpus []int) [][]int {
	bySocket := map[string][]int{}
	for _, id := range slices.Sorted(slices.Values(cpus)) {
		socket, _ := os.ReadFile(filepath.Join(root, fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/physical_package_id", id)))
		bySocket[string(socket)] = append(bySocket[string(socket)], id)
	}
	return slices.Collect(maps.Values(bySocket))
}
