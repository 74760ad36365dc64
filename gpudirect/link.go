package gpudirect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

// Endpoint is one end of a link.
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
	// Port is the same for ends that share a physical port; or empty.
	Port string
	// Card is the same for ends behind one PCIe link; or empty.
	Card string
	// NICGbps is what the NIC's PCIe link carries, and GPUGbps its path to the GPU; 0 if unknown.
	NICGbps, GPUGbps float64
	// Hydra is that program's path there.
	Hydra string
	// Run runs a command there without a shell, and ends it when ctx ends. It
	// returns everything printed; the error is for a command that could not run.
	Run func(ctx context.Context, command ...string) (output string, exitCode int, err error) `json:"-"`
}

// Link is two ends to measure between.
type Link struct {
	Label
	Ends [2]Endpoint
	// Settled, if set, is its result, and nothing is measured.
	Settled *Result
}

// Unmeasured returns a Link's Settled.
func Unmeasured(verdict Verdict, cause, fix string) *Result {
	return &Result{Verdict: verdict, Cause: cause, Fix: fix}
}

// The engines.
const (
	// Auto is Builtin only where perftest is missing or lacks a route.
	Auto     = "auto"
	Perftest = "perftest"
	Builtin  = "builtin"
)

// Options are the same for every link. Zero values are defaults.
type Options struct {
	Engine string
	// Route, if it is dmabuf or peermem, leaves the other out.
	Route string
	// MessageBytes is 1 MiB on hardware and 64 KiB in software.
	MessageBytes int
	// QueuePairs is 1, and Depth is 128.
	QueuePairs, Depth int
	// Duration is 4 seconds.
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

// Thresholds are the least that passes. A nil percentage is its default.
type Thresholds struct {
	// PercentOfCeiling is for host memory on hardware: 50.
	PercentOfCeiling *int `json:"min_percent_of_ceiling,omitempty"`
	// PercentOfHost is for GPU memory, and for rails that run together: 80.
	PercentOfHost *int    `json:"min_percent_of_host,omitempty"`
	Gbps          float64 `json:"min_gbps,omitempty"`
	// Microseconds is the most that a round trip may take.
	Microseconds float64 `json:"max_usec,omitempty"`
}

// Check refuses what no device could do.
func (o Options) Check() error {
	const mostBuffer, mostQueues, mostDepth, longest = 1 << 30, 256, 4096, 10 * time.Minute
	switch {
	case o.Engine != "" && o.Engine != Auto && o.Engine != Perftest && o.Engine != Builtin:
		return fmt.Errorf("%q is not an engine", o.Engine)
	case o.Route != "" && o.Route != string(DMABUF) && o.Route != string(Peermem):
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
	o.MessageBytes = cmp.Or(o.MessageBytes, map[bool]int{true: 1 << 20, false: 64 << 10}[hardware])
	o.QueuePairs, o.Depth, o.Duration = cmp.Or(o.QueuePairs, 1), cmp.Or(o.Depth, 128), cmp.Or(o.Duration, 4*time.Second)
	return o
}

// limit bounds each program where it runs, even if hydra dies.
func (o Options) limit() time.Duration { return 90*time.Second + o.Duration }
