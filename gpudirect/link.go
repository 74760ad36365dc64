package gpudirect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"hydra/gpudirect/internal/memory"
)

// Endpoint is an RDMA port of a host or a guest, with a way to run commands on that machine.
type Endpoint struct {
	Name string
	// Address may be invalid on an InfiniBand loopback.
	Address  netip.Addr
	Device   string
	GIDIndex int
	// Hardware says that Device is a NIC's own RDMA.
	Hardware bool
	// GPU is the PCI address, as that machine sees it, of the GPU to test; or empty.
	GPU string
	// Port is the same for endpoints that share a physical port; or empty.
	Port string
	// Card is the same for endpoints behind one PCIe link; or empty.
	Card string
	// NICGbps is what the NIC's PCIe link carries, and GPUGbps its path to the GPU; 0 if unknown.
	NICGbps, GPUGbps float64
	// Hydra is the path of the hydra program on that machine.
	Hydra string
	// Run runs a command on that machine without a shell, and stops it when ctx ends. It
	// returns everything printed; the error is for a command that could not run.
	Run func(ctx context.Context, command ...string) (output string, exitCode int, err error) `json:"-"`
}

// Link is two endpoints to measure between.
type Link struct {
	Label
	Ends [2]Endpoint
	// Settled, if set, is the link's result, and nothing is measured.
	Settled *Result
}

// Unmeasured returns the result of a link that cannot be measured, for use as Link.Settled.
func Unmeasured(verdict Verdict, cause, fix string) *Result {
	return &Result{Verdict: verdict, Cause: cause, Fix: fix}
}

// The engines.
const (
	// Auto uses Perftest, and falls back to Builtin where perftest is missing or lacks a route.
	Auto     = "auto"
	Perftest = "perftest"
	Builtin  = "builtin"
)

// Options say how every link is measured. A zero value stands for the default.
type Options struct {
	Engine string
	// Route, if it is dmabuf or peermem, leaves the other out.
	Route string
	// MessageBytes defaults to 1 MiB on hardware and 64 KiB in software.
	MessageBytes int
	// QueuePairs defaults to 1, and Depth, the messages in flight on each, to 128.
	QueuePairs, Depth int
	// Duration is how long each test lasts, and defaults to 4 seconds.
	Duration       time.Duration
	StrictOrdering bool
	// Quick only writes, in one direction, on each kind of memory.
	Quick bool
	// Sweep adds the bandwidth by message size.
	Sweep      bool
	Thresholds Thresholds
	// Concurrent, if set, is how many links may be measured at once, so long as they
	// share no card, port or GPU. They are then not run all together at the end.
	Concurrent int
	// Progress, if set, is told of each test as it begins, from any goroutine.
	Progress func(message string)
}

// Thresholds are the limits that a figure must meet. A nil percentage stands for its default.
type Thresholds struct {
	// PercentOfCeiling applies to host memory on hardware, and defaults to 50.
	PercentOfCeiling *int `json:"min_percent_of_ceiling,omitempty"`
	// PercentOfHost applies to GPU memory and to links that run together, and defaults to 80.
	PercentOfHost *int    `json:"min_percent_of_host,omitempty"`
	Gbps          float64 `json:"min_gbps,omitempty"`
	// Microseconds is the most that a round trip may take.
	Microseconds float64 `json:"max_usec,omitempty"`
}

// Check returns an error if an option is unknown or out of range.
func (o Options) Check() error {
	const mostBuffer, mostQueues, mostDepth, longest = 1 << 30, 256, 4096, 10 * time.Minute
	switch {
	case o.Engine != "" && o.Engine != Auto && o.Engine != Perftest && o.Engine != Builtin:
		return fmt.Errorf("%q is not an engine", o.Engine)
	case o.Route != "" && o.Route != string(memory.DMABUF) && o.Route != string(memory.Peermem):
		return fmt.Errorf("%q is not a route to GPU memory", o.Route)
	case o.QueuePairs < 0 || o.QueuePairs > mostQueues || o.Depth < 0 || o.Depth > mostDepth:
		return fmt.Errorf("there can be %d queue pairs at most, each %d deep", mostQueues, mostDepth)
	case o.MessageBytes < 0 || o.MessageBytes > mostBuffer/max(1, o.QueuePairs):
		return errors.New("the message size times the queue pairs can be 1 GiB at most")
	case o.Duration < 0 || o.Duration > longest:
		return fmt.Errorf("a test can last %s at most", longest)
	}
	return nil
}

func (o Options) withDefaults(hardware bool) Options {
	messageBytes := 64 << 10
	if hardware {
		messageBytes = 1 << 20
	}
	o.MessageBytes = cmp.Or(o.MessageBytes, messageBytes)
	o.QueuePairs = cmp.Or(o.QueuePairs, 1)
	o.Depth = cmp.Or(o.Depth, 128)
	o.Duration = cmp.Or(o.Duration, 4*time.Second)
	return o
}

// timeLimit returns how long a test's program may run on an endpoint.
func (o Options) timeLimit() time.Duration { return 90*time.Second + o.Duration }
