package gpudirect

import (
	"context"
	"slices"
	"sync"
	"time"

	"hydra/gpudirect/internal/memory"
)

// longEnoughToOverlap is the least duration of tests that run together on hardware.
// CUDA takes seconds to start on many GPUs at once, so shorter ones might not overlap.
const longEnoughToOverlap = 20 * time.Second

// runTogether repeats the test behind each passed link's verdict, on all of them at once.
func runTogether(ctx context.Context, ladders []*ladder) {
	ladders = slices.DeleteFunc(slices.Clone(ladders), func(l *ladder) bool { return l.result.Verdict == Failed || l.result.Gbps == nil })
	if len(ladders) < 2 || ctx.Err() != nil {
		return
	}
	users := map[string]int{}
	for _, l := range ladders {
		for _, resource := range l.resources() {
			users[resource]++
		}
	}
	var all sync.WaitGroup
	for _, l := range ladders {
		l.progress("with all the others")
		shares := slices.ContainsFunc(l.resources(), func(resource string) bool { return users[resource] > 1 })
		if shares && l.hardware {
			l.note("it shares a card or a GPU with another link, so its speed together is not judged")
		}
		if l.hardware {
			l.options.Duration = max(l.options.Duration, longEnoughToOverlap)
		}
		all.Go(func() { l.together(ctx, l.hardware && !shares) })
	}
	all.Wait()
}

// resources names the ports, cards and GPUs whose bandwidth the link uses.
func (l *ladder) resources() (names []string) {
	for _, e := range l.endpoints {
		names = append(names, e.Port, e.Card)
		if l.result.IsGPUDirect() {
			names = append(names, e.Name+" GPU "+e.GPU)
		}
	}
	slices.Sort(names)
	return distinct(names)
}

// together runs this link's test while the others run theirs, and records it.
func (l *ladder) together(ctx context.Context, isJudged bool) {
	t := test{route: memory.Route(l.result.Route), messageBytes: l.options.MessageBytes}
	figure := l.figureOf(t)
	gbps, err := l.engine.measure(ctx, t)
	if err == nil {
		figure.Gbps, figure.CeilingGbps = &gbps, l.ceiling(t.route)
		if isJudged {
			err = l.options.Thresholds.judgeTogether(gbps, *l.result.Gbps)
		}
	}
	l.record(RungTogether, figure, err)
}
