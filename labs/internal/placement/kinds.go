package placement

import (
	"reflect"
	"slices"
)

// kind is what the slots with the same needs and requirement have in common.
type kind struct {
	Slot
	// allowed is Needs, each with the port that stands for none.
	allowed [][]int
	// serving is by GPU and then by port.
	serving [][]cost
	// ideal is by GPU: its cost if every port were free and idle.
	ideal []cost
	// bestFirst orders the GPUs by ideal.
	bestFirst []int
}

// kindsOf returns the kinds, and each slot's.
func kindsOf(p Problem) (kinds []*kind, ofSlot []int) {
	for _, slot := range p.Slots {
		at := slices.IndexFunc(kinds, func(k *kind) bool { return k.Require == slot.Require && reflect.DeepEqual(k.Needs, slot.Needs) })
		if at < 0 {
			at, kinds = len(kinds), append(kinds, newKind(p, slot))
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
		k.serving, k.ideal, k.bestFirst = append(k.serving, append(costs, cost{unserved: 1})), append(k.ideal, ideal), append(k.bestFirst, i)
	}
	slices.SortStableFunc(k.bestFirst, func(a, b int) int { return k.ideal[a].compare(k.ideal[b]) })
	return k
}
