package placement

import (
	"reflect"
	"slices"
)

// kind holds the costs that are shared by all slots with the same needs and requirement.
type kind struct {
	Slot
	// allowed is Needs with one more port for each need, len(Ports), which leaves the need unserved.
	allowed [][]int
	// serving[gpu][port] is the cost of serving that GPU through that port.
	serving [][]cost
	// ideal[gpu] is a lower bound on that GPU's cost: what it costs if no other slot competes for the ports.
	ideal []cost
	// bestFirst lists the GPUs in ascending order of ideal.
	bestFirst []int
}

// kindsOf returns the distinct kinds of slot in a problem, and the index of each slot's kind.
func kindsOf(p Problem) (kinds []*kind, ofSlot []int) {
	for _, slot := range p.Slots {
		at := slices.IndexFunc(kinds, func(k *kind) bool { return k.Require == slot.Require && reflect.DeepEqual(k.Needs, slot.Needs) })
		if at < 0 {
			at = len(kinds)
			kinds = append(kinds, newKind(p, slot))
		}
		ofSlot = append(ofSlot, at)
	}
	return kinds, ofSlot
}

func newKind(p Problem, slot Slot) *kind {
	k := &kind{Slot: slot}
	for _, ports := range slot.Needs {
		k.allowed = append(k.allowed, append(slices.Clone(ports), len(p.Ports)))
	}
	for i, gpu := range p.GPUs {
		var costs []cost
		for _, port := range p.Ports {
			costs = append(costs, servingCost(gpu, port, slot.Require))
		}
		var ideal cost
		for _, ports := range slot.Needs {
			least := cost{unserved: 1}
			for _, port := range ports {
				if c := costs[port].plus(loadCost(p.Ports[port].Load)); p.Ports[port].Free > 0 && c.less(least) {
					least = c
				}
			}
			ideal = ideal.plus(least)
		}
		costs = append(costs, cost{unserved: 1})
		k.serving = append(k.serving, costs)
		k.ideal = append(k.ideal, ideal)
		k.bestFirst = append(k.bestFirst, i)
	}
	slices.SortStableFunc(k.bestFirst, func(a, b int) int { return k.ideal[a].compare(k.ideal[b]) })
	return k
}
