package gpudirect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"hydra/gpudirect/internal/memory"
)

// askLimit is for a question to an end, as opposed to a test.
const askLimit = 3 * time.Minute

// test is one run of an engine.
type test struct {
	route                  string
	read, reverse, latency bool
	messageBytes           int
}

type engine interface {
	// measure returns Gb/s or, for latency, microseconds.
	measure(ctx context.Context, t test) (float64, error)
	// sweep returns Gb/s by message size, or nil if it has no quicker way than measure.
	sweep(ctx context.Context, t test) (map[int]float64, error)
}

// ladder measures one link.
type ladder struct {
	options Options
	Result
	ends     [2]*end
	hardware bool
	engine   engine
	// closed says why GPU memory cannot be tested by a route.
	closed map[string]*memory.Trouble
	// host has the host-memory figures that GPU memory is judged against.
	host map[test]float64
}

// Measure climbs each link's ladder in turn, stopping at the first rung that
// fails, and then runs the links that passed together.
func Measure(ctx context.Context, links []Link, options Options) (*Report, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	var ladders, unsettled []*ladder
	for _, link := range links {
		l := newLadder(link, options)
		if ladders = append(ladders, l); link.Settled == nil {
			unsettled = append(unsettled, l)
		}
	}
	climbSideBySide(ctx, unsettled, max(1, options.Concurrent), (*ladder).climb)
	if !options.Quick && options.Concurrent == 0 {
		runTogether(ctx, ladders)
	}
	report := &Report{Schema: reportVersion, Results: []Result{}}
	for _, l := range ladders {
		report.Results = append(report.Results, l.Result)
	}
	return report, ctx.Err()
}

func newLadder(link Link, options Options) *ladder {
	hardware := link.Ends[0].Hardware && link.Ends[1].Hardware
	l := &ladder{
		options: options.withDefaults(hardware), Result: *cmp.Or(link.Settled, &Result{}), ends: [2]*end{{Endpoint: link.Ends[0]}, {Endpoint: link.Ends[1]}},
		hardware: hardware, closed: map[string]*memory.Trouble{}, host: map[test]float64{},
	}
	l.Label, l.Rungs, l.Notes = link.Label, []Rung{}, []string{}
	return l
}

// sides returns the end that posts, and the other.
func (l *ladder) sides(t test) (active, passive *end) {
	if t.reverse {
		return l.ends[1], l.ends[0]
	}
	return l.ends[0], l.ends[1]
}

func (l *ladder) say(what string) {
	if l.options.Progress != nil {
		l.options.Progress(fmt.Sprintf("%s to %s on %s, rail %d: %s", l.From, l.To, l.Network, l.Rail, what))
	}
}

// record adds a rung, and says whether to climb on.
func (l *ladder) record(name string, figure *Figure, err error) bool {
	l.Rungs = append(l.Rungs, Rung{Name: name, Status: Pass, Transport: l.Transport, Figure: figure})
	if err != nil {
		fix := "check that both ends still run, with `hydra status` for a lab"
		if trouble, ok := errors.AsType[*memory.Trouble](err); ok {
			fix = trouble.Fix
		}
		l.fail(&l.Rungs[len(l.Rungs)-1], err.Error(), fix)
	}
	return err == nil
}

func (l *ladder) skip(name, cause, fix string) {
	l.Rungs = append(l.Rungs, Rung{Name: name, Status: Skipped, Transport: l.Transport, Cause: cause, Fix: fix})
}

// onBoth asks the two ends at once.
func (l *ladder) onBoth(ctx context.Context, ask func(context.Context, int, *end) error) error {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	var both errgroup.Group
	for i, e := range l.ends {
		both.Go(func() error { return ask(ctx, i, e) })
	}
	return both.Wait()
}

// serve runs the passive end beside the active one. Whichever fails first explains
// the run, and ends the other.
func (l *ladder) serve(ctx context.Context, passive, active func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*l.options.limit(), errors.New("the test did not end in time"))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := passive(ctx); err != nil {
			fail(err)
		}
	}()
	if err := active(ctx); err != nil {
		fail(err)
	}
	<-served
	return context.Cause(ctx)
}

func (l *ladder) climb(ctx context.Context) {
	l.say("reachability")
	if err := l.onBoth(ctx, func(ctx context.Context, _ int, e *end) error { return e.learn(ctx) }); err != nil {
		l.record(RungReach, nil, err)
		return
	}
	if !l.reach(ctx) {
		return
	}
	defer l.noteCounters(ctx)
	if port := l.ends[0].Port; port != "" && port == l.ends[1].Port {
		l.Notes = append(l.Notes, "both ends are on one port of one card, so the data never used the cable")
	}
	l.probe(ctx)
	l.chooseEngine(ctx)
	if !l.connectionManager(ctx) || !l.bandwidth(ctx, RungHostBandwidth, memory.Host) || !l.latency(ctx) {
		return
	}
	l.conclude(map[bool]Verdict{true: HostMemory, false: SoftRoCE}[l.hardware], RungHostBandwidth)
	for _, route := range gpuRoutes {
		if trouble := l.closed[route]; trouble != nil {
			l.skip(route, trouble.Cause, trouble.Fix)
		} else if !l.bandwidth(ctx, route, route) {
			return
		} else if !l.IsGPUDirect() {
			l.conclude(Verdict(route), route)
		}
	}
	if l.Verdict == HostMemory && l.ends[0].GPU != "" {
		dmabuf, peermem := l.closed[memory.DMABUF], l.closed[memory.Peermem]
		either := func(separator string, texts ...string) string {
			return strings.Join(slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return text == "" }), separator)
		}
		l.Cause, l.Fix = "GPU memory was not tested: "+either("; ", dmabuf.Cause, peermem.Cause), either("; or ", dmabuf.Fix, peermem.Fix)
	}
	l.sweepSizes(ctx)
}

func (l *ladder) conclude(verdict Verdict, rung string) {
	l.Verdict, l.Figure = verdict, *l.Rungs[slices.IndexFunc(l.Rungs, func(r Rung) bool { return r.Name == rung })].Figure
}

func (l *ladder) noteCounters(ctx context.Context) {
	var notes [2]string
	_ = l.onBoth(ctx, func(ctx context.Context, i int, e *end) error { notes[i] = e.risen(ctx); return nil })
	l.Notes = append(l.Notes, slices.DeleteFunc(slices.Compact(notes[:]), func(note string) bool { return note == "" })...)
}

func (l *ladder) connectionManager(ctx context.Context) bool {
	switch {
	case l.options.Quick:
	case !l.ends[1].Address.IsValid():
		l.skip(RungRDMACM, "the port has no IP address", "")
	case l.ends[0].perftestHelp == "" || l.ends[1].perftestHelp == "":
		l.skip(RungRDMACM, "it takes perftest on both ends", "install perftest")
	default:
		l.say("the connection manager")
		return l.record(RungRDMACM, nil, (&perftestEngine{ladder: l}).connect(ctx))
	}
	return true
}

func (l *ladder) figureOf(t test) *Figure {
	figure := &Figure{Engine: l.Engine, Operation: "write", Reverse: t.reverse, Memory: "gpu", Route: t.route, MessageBytes: t.messageBytes}
	if t.read {
		figure.Operation = "read"
	}
	if t.route == memory.Host {
		figure.Memory = "host"
	}
	return figure
}

func (l *ladder) bandwidth(ctx context.Context, rung, route string) bool {
	tests := []test{{}, {reverse: true}, {read: true}, {read: true, reverse: true}}
	if l.options.Quick {
		tests = tests[:1]
	}
	for _, t := range tests {
		t.route, t.messageBytes = route, l.options.MessageBytes
		figure := l.figureOf(t)
		l.say(describe(figure))
		gbps, err := l.engine.measure(ctx, t)
		if err == nil {
			figure.Gbps, figure.CeilingGbps = &gbps, l.ceiling(route)
			if t.route = memory.Host; route == memory.Host {
				l.host[t] = gbps
			} else {
				figure.HostGbps = new(l.host[t])
			}
			err = l.options.Thresholds.judge(figure)
		}
		if !l.record(rung, figure, err) {
			return false
		}
	}
	return true
}

func describe(figure *Figure) string {
	text := figure.Operation + " on " + map[string]string{"host": "host memory", "gpu": "GPU memory by " + figure.Route}[figure.Memory]
	if figure.Reverse {
		text += ", in reverse"
	}
	return text
}

func (l *ladder) latency(ctx context.Context) bool {
	if l.options.Quick {
		return true
	}
	l.say("latency")
	t := test{route: memory.Host, read: true, latency: true, messageBytes: 8}
	figure := l.figureOf(t)
	microseconds, err := l.engine.measure(ctx, t)
	if err == nil {
		figure.Microseconds = &microseconds
		err = l.options.Thresholds.judge(figure)
	}
	return l.record(RungHostLatency, figure, err)
}

// ceiling is nil in software, where no link is the limit.
func (l *ladder) ceiling(route string) *float64 {
	var limits []float64
	for _, e := range l.ends {
		if limits = append(limits, e.portGbps, e.NICGbps); route != memory.Host {
			limits = append(limits, e.GPUGbps)
		}
	}
	if limits = slices.DeleteFunc(limits, func(gbps float64) bool { return gbps <= 0 }); !l.hardware || len(limits) == 0 {
		return nil
	}
	return new(slices.Min(limits))
}
