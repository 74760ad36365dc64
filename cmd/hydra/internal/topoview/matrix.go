package topoview

import (
	"slices"
	"strconv"

	"github.com/fatih/color"

	"hydra/topology"
)

var pathMeanings = []struct {
	path    topology.Path
	meaning string
}{
	{topology.PIX, "at most one PCIe switch"},
	{topology.PXB, "several PCIe switches"},
	{topology.PHB, "through one host bridge"},
	{topology.NODE, "between host bridges of one NUMA node"},
	{topology.SYS, "between NUMA nodes"},
}

// Matrix returns the path between every two GPUs and NICs, laid out as
// nvidia-smi topo -mp does.
func (v *View) Matrix(coloured bool) string {
	p := &page{coloured: coloured}
	devices := slices.Concat(v.gpus, v.nics)
	if len(devices) == 0 {
		return "There are no GPUs or NICs.\n"
	}
	heading := []cell{nil}
	for _, d := range devices {
		heading = append(heading, painted(v.label(d), color.Bold))
	}
	rows := [][]cell{append(heading, painted("CPU Affinity", color.Bold), painted("NUMA Affinity", color.Bold))}
	for _, from := range devices {
		rows = append(rows, v.matrixRow(from, devices))
	}
	p.table(rows)

	legend := [][]cell{nil, {plain("X"), plain("self")}}
	for _, entry := range pathMeanings {
		legend = append(legend, []cell{painted(string(entry.path), pathPaints[entry.path]), plain(entry.meaning)})
	}
	p.table(append(legend, []cell{plain("?"), plain(unknown)}, []cell{plain("Paths are over PCIe; NVLink is not shown.")}, nil))
	legend = nil
	for _, d := range devices {
		legend = append(legend, []cell{plain(v.label(d)), plain(d.Address), plain(interfaceName(d)), plain(model(d))})
	}
	p.table(legend)
	v.writeUnknownFacts(p)
	return p.String()
}

func (v *View) matrixRow(from *topology.Device, devices []*topology.Device) []cell {
	row := []cell{painted(v.label(from), color.Bold)}
	for _, to := range devices {
		switch path := topology.PathBetween(from, to); {
		case from == to:
			row = append(row, plain("X"))
		case path == "":
			row = append(row, plain("?"))
		default:
			row = append(row, painted(string(path), pathPaints[path]))
		}
	}
	cpus, id := "?", "?"
	if node := v.node(from.NUMANode); node != nil && len(node.CPUs) > 0 {
		cpus = ranges(node.CPUs)
	}
	if from.NUMANode != nil {
		id = strconv.Itoa(*from.NUMANode)
	}
	return append(row, plain(cpus), plain(id))
}
