package placement

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"hydra/topology"
)

// tree builds a host's PCIe tree.
type tree struct{ count int }

func (t *tree) below(parent *topology.Device, kind topology.Kind) *topology.Device {
	t.count++
	return &topology.Device{
		Address:     fmt.Sprintf("%04x:00:00.0", t.count),
		Kind:        kind,
		Parent:      parent,
		RootComplex: parent.RootComplex,
		NUMANode:    parent.NUMANode,
	}
}

// port adds a port to a switch or, given a root complex, a root port.
func (t *tree) port(above *topology.Device) *topology.Device {
	port := t.below(above, topology.KindBridge)
	if above.Address == "" {
		port.Parent = nil
	}
	return port
}

func (t *tree) plug(above *topology.Device, kind topology.Kind) *topology.Device {
	return t.below(t.port(above), kind)
}

func rootComplex(id, node int) *topology.Device {
	return &topology.Device{RootComplex: fmt.Sprint(id), NUMANode: &node}
}

func randomProblem(r *rand.Rand) Problem {
	var t tree
	var p Problem
	var places []*topology.Device
	for id := range 1 + r.IntN(3) {
		places = append(places, rootComplex(id, r.IntN(2)))
	}
	anywhere := func(kind topology.Kind) *topology.Device { return t.plug(places[r.IntN(len(places))], kind) }
	for range r.IntN(5) {
		places = append(places, anywhere(topology.KindBridge))
	}
	for range 2 + r.IntN(5) {
		p.GPUs = append(p.GPUs, anywhere(topology.KindGPU))
	}
	for range 1 + r.IntN(3) {
		p.Ports = append(p.Ports, Port{
			Device: anywhere(topology.KindNIC),
			Free:   r.IntN(4),
			Load:   r.IntN(2),
			RDMA:   r.IntN(4) > 0,
			Live:   r.IntN(4) > 0,
		})
	}
	pins, needs := r.Perm(len(p.GPUs)), 0
	for i := range 1 + r.IntN(min(4, len(p.GPUs))) {
		slot := Slot{GPU: Any, Require: []Requirement{{}, {}, {}, {Path: topology.PHB}, {GPUDirect: true}}[r.IntN(5)]}
		if i > 0 {
			slot.VM = p.Slots[i-1].VM + r.IntN(2)
		}
		if r.IntN(6) == 0 {
			slot.GPU = pins[i]
		}
		for range min([]int{0, 1, 1, 1, 1, 2}[r.IntN(6)], 4-needs) {
			allowed := r.Perm(len(p.Ports))
			if r.IntN(4) == 0 {
				allowed = allowed[:1]
			}
			slot.Needs = append(slot.Needs, slices.Sorted(slices.Values(allowed)))
			needs++
		}
		p.Slots = append(p.Slots, slot)
	}
	return p
}

// score computes the cost of an answer independently of the solver. It returns nil for an impossible answer.
func score(p Problem, gpus []int, ports [][]int) []int {
	var unserved, unmet, acrossNodes, apart, down, load int
	paths, used := map[topology.Path]int{}, make([]int, len(p.Ports))
	for i, slot := range p.Slots {
		gpu := p.GPUs[gpus[i]]
		if slices.Index(gpus, gpus[i]) != i || (slot.GPU != Any && slot.GPU != gpus[i]) {
			return nil
		}
		for j, other := range p.Slots[:i] {
			if other.VM == slot.VM {
				apart += topology.PathBetween(gpu, p.GPUs[gpus[j]]).Distance()
				acrossNodes += max(*gpu.NUMANode-*p.GPUs[gpus[j]].NUMANode, *p.GPUs[gpus[j]].NUMANode-*gpu.NUMANode)
			}
		}
		for n, at := range ports[i] {
			if at == None {
				unserved++
				continue
			}
			port := p.Ports[at]
			used[at]++
			if used[at] > port.Free || !slices.Contains(slot.Needs[n], at) {
				return nil
			}
			paths[topology.PathBetween(gpu, port.Device)]++
			if slot.Require.Unmet(gpu, port) != "" {
				unmet++
			}
			if !port.Live {
				down++
			}
		}
	}
	for at, port := range p.Ports {
		load += (port.Load + used[at]) * (port.Load + used[at])
	}
	return []int{
		unserved, unmet,
		paths[topology.SYS], paths[topology.NODE], paths[topology.PHB], paths[topology.PXB],
		acrossNodes, apart, down, load,
	}
}

func bruteForce(p Problem) (best []int) {
	gpus, ports := make([]int, len(p.Slots)), make([][]int, len(p.Slots))
	var fill func(slot int)
	fill = func(slot int) {
		switch {
		case slot == len(p.Slots):
			if got := score(p, gpus, ports); got != nil && (best == nil || slices.Compare(got, best) < 0) {
				best = got
			}
		case len(ports[slot]) < len(p.Slots[slot].Needs):
			for _, port := range append([]int{None}, p.Slots[slot].Needs[len(ports[slot])]...) {
				ports[slot] = append(ports[slot], port)
				fill(slot)
				ports[slot] = ports[slot][:len(ports[slot])-1]
			}
		default:
			for gpus[slot] = 0; gpus[slot] < len(p.GPUs); gpus[slot]++ {
				if !slices.Contains(gpus[:slot], gpus[slot]) {
					fill(slot + 1)
				}
			}
		}
	}
	fill(0)
	return best
}

func TestOnSmallHostsItEqualsBruteForce(t *testing.T) {
	for seed := range uint64(600) {
		p := randomProblem(rand.New(rand.NewPCG(seed, 5)))
		solution := Solve(p)
		if got, want := score(p, solution.GPUs, solution.Ports), bruteForce(p); !slices.Equal(got, want) || !solution.BestPaths {
			t.Fatalf("seed %d: %+v scores %v, and the best is %v", seed, solution, got, want)
		}
		if again := Solve(p); !reflect.DeepEqual(again, solution) {
			t.Fatalf("seed %d: %+v, and then %+v", seed, solution, again)
		}
	}
}

// server is shaped like a DGX-2: two GPUs and a NIC to a switch, two of those to
// a root complex, and two of those to a node.
func server(gpus int, vms ...int) Problem {
	var t tree
	var p Problem
	var all []int
	for id := range gpus / 4 {
		top := t.plug(rootComplex(id, id/2), topology.KindBridge)
		for range 2 {
			leaf := t.plug(top, topology.KindBridge)
			p.GPUs = append(p.GPUs, t.plug(leaf, topology.KindGPU), t.plug(leaf, topology.KindGPU))
			all = append(all, len(all))
			p.Ports = append(p.Ports, Port{Device: t.plug(leaf, topology.KindNIC), Free: 8, RDMA: true, Live: true})
		}
	}
	for vm, count := range vms {
		for range count {
			p.Slots = append(p.Slots, Slot{VM: vm, GPU: Any, Needs: [][]int{all}})
		}
	}
	return p
}

func TestALargeHostIsCutAlongItsTree(t *testing.T) {
	for want, vms := range map[string][]int{
		"[14 12 13 8 9 10 11 0 1 2 3 4 5 6 7 15]": {1, 2, 4, 8, 1},
		"[0 2 4 6]": {1, 1, 1, 1},
		"[0 1 2 3]": {2, 2},
	} {
		if got := Solve(server(16, vms...)); fmt.Sprint(got.GPUs) != want || !got.BestPaths {
			t.Errorf("VMs of %v GPUs: got %+v, want %s", vms, got, want)
		}
	}
}

func BenchmarkSolve(b *testing.B) {
	for _, gpus := range []int{8, 16, 32, 64} {
		for name, vms := range map[string][]int{
			"single":  slices.Repeat([]int{1}, gpus*3/4),
			"triples": slices.Repeat([]int{3}, gpus/3),
			"quads":   slices.Repeat([]int{4}, gpus/4),
		} {
			p := server(gpus, vms...)
			b.Run(fmt.Sprint(gpus, "-", name), func(b *testing.B) {
				for b.Loop() {
					Solve(p)
				}
			})
		}
	}
}
