package gpudirect

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"hydra/gpudirect/internal/memory"
)

// queryTimeout limits a command that asks an endpoint something. Tests have their own limit.
const queryTimeout = 3 * time.Minute

// testbed is the two endpoints of a link and the options for its tests. It is all that an engine sees of a link.
type testbed struct {
	endpoints [2]*endpoint
	// hardware says that neither endpoint does RDMA in software.
	hardware bool
	options  Options
}

func newTestbed(link Link, options Options) *testbed {
	hardware := link.Ends[0].Hardware && link.Ends[1].Hardware
	return &testbed{
		endpoints: [2]*endpoint{{Endpoint: link.Ends[0]}, {Endpoint: link.Ends[1]}},
		hardware:  hardware,
		options:   options.withDefaults(hardware),
	}
}

// roles returns the endpoint that posts a test's reads or writes, and the other.
func (b *testbed) roles(t test) (active, passive *endpoint) {
	if t.reverse {
		return b.endpoints[1], b.endpoints[0]
	}
	return b.endpoints[0], b.endpoints[1]
}

// queryBoth calls query for the two endpoints at once, each with its index.
func (b *testbed) queryBoth(ctx context.Context, query func(context.Context, int, *endpoint) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var both errgroup.Group
	for i, e := range b.endpoints {
		both.Go(func() error { return query(ctx, i, e) })
	}
	return both.Wait()
}

// runBoth runs two parts of a test at once, and waits for both. The first to fail
// cancels the other, and its error is returned.
func (b *testbed) runBoth(ctx context.Context, server, client func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*b.options.timeLimit(), errors.New("the test did not end in time"))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := server(ctx); err != nil {
			fail(err)
		}
	}()
	if err := client(ctx); err != nil {
		fail(err)
	}
	<-served
	return context.Cause(ctx)
}

// ceiling returns the speed in Gb/s of the slowest port or PCIe link that a route uses.
// It is nil if none is known, and in software, where no link is the limit.
func (b *testbed) ceiling(route memory.Route) *float64 {
	var limits []float64
	for _, e := range b.endpoints {
		limits = append(limits, e.portGbps, e.NICGbps)
		if route != memory.Host {
			limits = append(limits, e.GPUGbps)
		}
	}
	limits = slices.DeleteFunc(limits, func(gbps float64) bool { return gbps <= 0 })
	if !b.hardware || len(limits) == 0 {
		return nil
	}
	return new(slices.Min(limits))
}
