package gpudirect

import (
	"context"
	"maps"
	"slices"
	"strings"

	"hydra/gpudirect/internal/memory"
	"hydra/gpudirect/internal/transfer"
)

// sweepSizes writes at many sizes on each kind of memory that passed.
func (l *ladder) sweepSizes(ctx context.Context) {
	for _, route := range []string{memory.Host, memory.DMABUF, memory.Peermem} {
		if !l.options.Sweep || l.closed[route] != nil {
			continue
		}
		t := test{route: route}
		l.say(describe(l.figureOf(t)) + ", by size")
		bySize, err := l.sweepRoute(ctx, t)
		if err != nil && !strings.Contains(err.Error(), transfer.WrongData) {
			// Its largest messages need more locked memory than the link's own tests.
			l.Notes = append(l.Notes, "the bandwidth by size is missing: "+err.Error())
			return
		} else if err != nil {
			l.record(map[bool]string{true: RungHostBandwidth, false: route}[route == memory.Host], l.figureOf(t), err)
			return
		}
		for _, t.messageBytes = range slices.Sorted(maps.Keys(bySize)) {
			figure := l.figureOf(t)
			figure.Gbps = new(bySize[t.messageBytes])
			l.Sweeps = append(l.Sweeps, *figure)
		}
	}
}

func (l *ladder) sweepRoute(ctx context.Context, t test) (map[int]float64, error) {
	bySize, err := l.engine.sweep(ctx, t)
	if bySize != nil || err != nil {
		return bySize, err
	}
	sizes := []int{256, 4 << 10, 64 << 10}
	if l.hardware {
		sizes = []int{64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 4 << 20}
	}
	bySize = map[int]float64{}
	for _, t.messageBytes = range sizes {
		if bySize[t.messageBytes], err = l.engine.measure(ctx, t); err != nil {
			return nil, err
		}
	}
	return bySize, nil
}
