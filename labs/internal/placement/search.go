package placement

import "slices"

// search is a branch-and-bound search over the choices of GPUs that could still beat the best one.
type search struct {
	*solver
	gpus []int
	// reserved marks the GPUs that are pinned or already chosen.
	reserved []bool
	// above has, for each slot, an earlier interchangeable slot or -1. The slot must get a higher GPU than that
	// one, so that equivalent choices are tried only once.
	above []int
}

func newSearch(s *solver) *search {
	s.work = 0
	t := &search{
		solver:   s,
		gpus:     slices.Repeat([]int{Any}, len(s.Slots)),
		reserved: make([]bool, len(s.GPUs)),
		above:    slices.Repeat([]int{-1}, len(s.Slots)),
	}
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

// from tries the choices for this slot and all later ones. It returns false if it ran out of effort.
func (t *search) from(slot int, soFar cost) bool {
	t.work += len(t.GPUs)
	switch {
	case t.work > effort:
		return false
	case !soFar.plus(t.lowerBound(slot)).less(t.bestCost):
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
		inOrder := t.above[slot] < 0 || gpu > t.gpus[t.above[slot]]
		if !t.reserved[gpu] && inOrder && !try(gpu) {
			return false
		}
	}
	return true
}

// lowerBound returns the least that the slots from first on can cost. It lets each kind of slot take the best GPUs
// that are left, even if another kind takes them too.
func (t *search) lowerBound(first int) (total cost) {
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
