package gpudirect

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"hydra/gpudirect/internal/memory"
)

// longEnoughToOverlap allows for CUDA, which takes seconds to start on many GPUs at once.
const longEnoughToOverlap = 20 * time.Second

// runTogether repeats the figure behind each link's verdict, all at once.
func runTogether(ctx context.Context, ladders []*ladder) {
	ladders = slices.DeleteFunc(slices.Clone(ladders), func(l *ladder) bool { return l.Verdict == Failed || l.Gbps == nil })
	if len(ladders) < 2 || ctx.Err() != nil {
		return
	}
	users := map[string]int{}
	for _, l := range ladders {
		for _, part := range l.parts() {
			users[part]++
		}
	}
	var all sync.WaitGroup
	for _, l := range ladders {
		l.say("with all the others")
		shares := slices.ContainsFunc(l.parts(), func(part string) bool { return users[part] > 1 })
		if shares && l.hardware {
			l.Notes = append(l.Notes, "it shares a card or a GPU with another link, so its speed together is not judged")
		}
		if l.hardware {
			l.options.Duration = max(l.options.Duration, longEnoughToOverlap)
		}
		all.Go(func() { l.together(ctx, l.hardware && !shares) })
	}
	all.Wait()
}

// parts names the ports, cards and GPUs whose speed a link takes up.
func (l *ladder) parts() (parts []string) {
	for _, e := range l.ends {
		if parts = append(parts, e.Port, e.Card); l.IsGPUDirect() {
			parts = append(parts, e.Name+" GPU "+e.GPU)
		}
	}
	slices.Sort(parts)
	return slices.DeleteFunc(slices.Compact(parts), func(part string) bool { return part == "" })
}

func (l *ladder) together(ctx context.Context, isJudged bool) {
	t := test{route: l.Route, messageBytes: l.options.MessageBytes}
	figure, alone := l.figureOf(t), *l.Gbps
	gbps, err := l.engine.measure(ctx, t)
	if err == nil {
		figure.Gbps, figure.CeilingGbps = &gbps, l.ceiling(t.route)
	}
	if least := l.options.Thresholds.ofHost(); err == nil && isJudged && 100*gbps < least*alone {
		err = &memory.Trouble{
			Cause: fmt.Sprintf("with the other rails running it gets %.2f Gb/s, %.0f%% of its %.2f alone, and %.0f%% is the least", gbps, 100*gbps/alone, alone, least),
			Fix:   "look for a PCIe link or a switch's uplink that the rails share, and at ACS with `hydra doctor` on the host",
		}
	}
	l.record(RungTogether, figure, err)
}
