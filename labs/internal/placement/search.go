package placement

import "slices"

// search tries every choice of GPUs that could still beat the best one.
type search struct {
	*solver
	gpus []int
	// reserved GPUs are pinned or chosen.
	reserved []bool
	// above has, for each slot, an interchangeable one whose GPU must be lower, or -1.
	above []int
}

func newSearch(s *solver) *search {
	s.work = 0
	t := &search{solver: s, gpus: slices.Repeat([]int{Any}, len(s.Slots)), reserved: make([]bool, len(s.GPUs)), above: slices.Repeat([]int{-1}, len(s.Slots))}
	alike := func(a, b int) bool {
		return s.Slots[a].GPU == Any && s.Slots[b].GPU == Any && s.kindOf[a] == s.kindOf[b]
	}
	for v, slots := range s.vms {
		for _, earlier := range s.vms[:v] {
			if slices.EqualFunc(earlier, slots, alike) {
				t.above[slots[0]] = earlier[0]
			}
		}
		for i, slot := range slots {
			if gpu := s.Slots[slot].GPU; gpu != Any {
				t.reserved[gpu] = true
			}
			for _, earlier := range slots[:i] {
				if alike(earlier, slot) {
					t.above[slot] = earlier
				}
			}
		}
	}
	return t
}

// from fills the slots from this one on. It returns false if it ran out of effort.
func (t *search) from(slot int, soFar cost) bool {
	t.work += len(t.GPUs)
	switch {
	case t.work > effort:
		return false
	case !soFar.plus(t.floor(slot)).less(t.bestCost):
		return true
	case slot == len(t.Slots):
		t.consider(t.gpus)
		return true
	}
	try := func(gpu int) bool {
		was := t.reserved[gpu]
		t.gpus[slot], t.reserved[gpu] = gpu, true
		defer func() { t.gpus[slot], t.reserved[gpu] = Any, was }()
		return t.from(slot+1, soFar.plus(t.joining(t.gpus, slot, gpu)))
	}
	if pinned := t.Slots[slot].GPU; pinned != Any {
		return try(pinned)
	}
	for gpu := range t.GPUs {
		if !t.reserved[gpu] && (t.above[slot] < 0 || gpu > t.gpus[t.above[slot]]) && !try(gpu) {
			return false
		}
	}
	return true
}

// floor is the least that the slots from this one on can cost: each kind of slot
// takes the best GPUs that are left.
func (t *search) floor(first int) (total cost) {
	passed := make([]int, len(t.kinds))
	for slot := first; slot < len(t.Slots); slot++ {
		k, next := t.kinds[t.kindOf[slot]], &passed[t.kindOf[slot]]
		gpu := t.Slots[slot].GPU
		for ; gpu == Any; *next++ {
			if !t.reserved[k.bestFirst[*next]] {
				gpu = k.bestFirst[*next]
			}
		}
		total = total.plus(k.ideal[gpu])
	}
	return total
}
