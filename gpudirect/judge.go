package gpudirect

import (
	"cmp"
	"fmt"

	"hydra/gpudirect/internal/memory"
)

func (t Thresholds) ofHost() float64 { return float64(*cmp.Or(t.PercentOfHost, new(80))) }

// judge returns why a figure is too slow.
func (t Thresholds) judge(f *Figure) error {
	slow := func(fix, format string, args ...any) error {
		return &memory.Trouble{Cause: fmt.Sprintf(format, args...), Fix: fix}
	}
	const lookAtLinks = "check the links' widths, the MTU and the counters with `hydra doctor`, or try more --queue-pairs"
	if f.Microseconds != nil {
		if t.Microseconds > 0 && *f.Microseconds > t.Microseconds {
			return slow(lookAtLinks, "a round trip takes %.2f µs, and %g is the most", *f.Microseconds, t.Microseconds)
		}
		return nil
	}
	gbps, ceiling := *f.Gbps, *cmp.Or(f.CeilingGbps, new(0.0))
	if gbps < t.Gbps {
		return slow(lookAtLinks, "%s gets %.4g Gb/s, and %g is the least", describe(f), gbps, t.Gbps)
	}
	if f.HostGbps == nil {
		if least := float64(*cmp.Or(t.PercentOfCeiling, new(50))); 100*gbps < least*ceiling {
			return slow(lookAtLinks, "%s gets %.2f Gb/s, %.0f%% of the ceiling of %.0f, and %.0f%% is the least", describe(f), gbps, 100*gbps/ceiling, ceiling, least)
		}
		return nil
	}
	// A GPU on a narrower link than its NIC cannot keep up with host memory.
	const afterPacketOverhead = 0.9
	expected := *f.HostGbps
	if ceiling > 0 {
		expected = min(expected, afterPacketOverhead*ceiling)
	}
	if 100*gbps < t.ofHost()*expected {
		return slow("look at gpu-nic-path, acs-path and ats with `hydra doctor` on the host",
			"%s gets %.2f Gb/s, %.0f%% of the %.2f that host memory and the links allow, and %.0f%% is the least", describe(f), gbps, 100*gbps/expected, expected, t.ofHost())
	}
	return nil
}
