package gpudirect

import (
	"cmp"
	"context"
	"slices"
)

// climbSideBySide starts each ladder as soon as none that runs shares a card, a
// port or a GPU with it.
func climbSideBySide(ctx context.Context, waiting []*ladder, most int, climb func(*ladder, context.Context)) {
	var running []*ladder
	finished := make(chan *ladder)
	for len(waiting)+len(running) > 0 {
		next := slices.IndexFunc(waiting, func(l *ladder) bool { return !slices.ContainsFunc(running, l.competesWith) })
		if next < 0 || len(running) >= most {
			done := <-finished
			running = slices.DeleteFunc(running, func(l *ladder) bool { return l == done })
			continue
		}
		l := waiting[next]
		waiting, running = slices.Delete(waiting, next, next+1), append(running, l)
		go func() { climb(l, ctx); finished <- l }()
	}
}

func (l *ladder) competesWith(other *ladder) bool {
	for _, a := range l.ends {
		for _, b := range other.ends {
			if cmp.Or(a.Card, a.Port, a.Name) == cmp.Or(b.Card, b.Port, b.Name) || (a.Name == b.Name && a.GPU != "" && a.GPU == b.GPU) {
				return true
			}
		}
	}
	return false
}
