package gpudirect

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// machine answers for a host with an RDMA NIC and perftest, which cannot be emulated.
type machine struct {
	mtu, largestPing     int
	help, version        string
	software, dataDirect bool
	// facts are further lines of what the machine says of itself.
	facts string
	// builtin is the outcome that the built-in engine's helper prints.
	builtin string
	// closed is a route that does not register.
	closed string
	// perftest returns a run's output; an exit code of -1 makes it run until it is ended.
	perftest func(route string, command []string) (string, int)
	drops    atomic.Int32
}

func runAt(route string, gbps float64) string {
	banner := map[string]string{"peermem": "allocated GPU buffer", "dmabuf": "using DMA-BUF\nallocated GPU buffer"}[route]
	const header = " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]"
	return fmt.Sprintf("%s\n%s\n 65536 5000 0.00 %.2f 0.19\n", banner, header, gbps)
}

func healthy() *machine {
	m := &machine{mtu: 4200, largestPing: 9000, help: "--use_cuda_bus_id --use_cuda_dmabuf", version: "6.20"}
	m.builtin = `{"messages": 45000, "seconds": 1, "version": 1}`
	m.perftest = func(route string, command []string) (string, int) {
		if slices.Contains(command, "ib_read_lat") {
			return " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec]\n 8 1000 5.40 15.65 5.45\n", 0
		}
		return runAt(route, 380), 0
	}
	return m
}

func (m *machine) endpoint(name string) Endpoint {
	address := netip.MustParseAddr("10.9.0.1")
	return Endpoint{Name: name, Port: name, Address: address, Hardware: true, GPU: standInGPU, Hydra: "hydra", Run: m.run}
}

func (m *machine) run(ctx context.Context, command ...string) (string, int, error) {
	switch text := strings.Join(command, " "); {
	case strings.Contains(text, "hw_counters"):
		const facts = "hw_counters/out_of_sequence:%d\nrate:400 Gb/sec (4X NDR)\nmtu:%d\nperftest\nVersion: %s\n%s"
		return m.facts + fmt.Sprintf(facts, m.drops.Load(), m.mtu, m.version, m.help), 0, nil
	case strings.Contains(text, "ping"):
		var size int
		_, _ = fmt.Sscan(command[4], &size)
		if size > m.largestPing {
			return "", pingNoReply, nil
		}
	case slices.Contains(command, HelperCommand):
		return m.builtin, 0, nil
	case command[0] == "hydra":
		var tried []Registration
		for _, route := range []string{"peermem", "dmabuf"} {
			status := Pass
			if strings.Contains(m.closed, route) {
				status = Fail
			}
			got := Registration{Route: route, Software: m.software, DataDirect: m.dataDirect, Status: status, Cause: "closed"}
			tried = append(tried, got)
		}
		output, err := json.Marshal(map[string]any{"registrations": tried})
		return string(output), 0, err
	case strings.Contains(text, " ib_"):
		route := "host"
		if slices.Contains(command, "--use_cuda_bus_id="+standInGPU) {
			route = "peermem"
			if slices.Contains(command, "--use_cuda_dmabuf") {
				route = "dmabuf"
			}
		}
		output, exitCode := m.perftest(route, command)
		if exitCode < 0 {
			<-ctx.Done()
			return "", 0, ctx.Err()
		}
		return output, exitCode, nil
	}
	return "", 0, nil
}

func between(t *testing.T, a, b *machine, options Options) *Report {
	t.Helper()
	report, err := Measure(t.Context(), []Link{{Ends: [2]Endpoint{a.endpoint("a"), b.endpoint("b")}}}, options)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func rungsOf(result Result) (text string) {
	for _, rung := range result.Rungs {
		text += fmt.Sprintf("%s:%s ", rung.Name, rung.Status)
	}
	return text
}

// on sets the output and exit code of every perftest run whose route or command line has the given word.
func (m *machine) on(word, output string, exitCode int) {
	usual := m.perftest
	m.perftest = func(route string, command []string) (string, int) {
		if route == word || slices.Contains(command, word) {
			return output, exitCode
		}
		return usual(route, command)
	}
}

func TestTheLadderStopsAtTheFirstRungThatFails(t *testing.T) {
	for _, c := range []struct {
		verdict Verdict
		says    string
		vary    func(a, b *machine)
	}{
		{DMABUF, "peermem:pass", func(_, _ *machine) {}},
		{Peermem, "dmabuf:skipped", func(_, b *machine) { b.closed = "dmabuf" }},
		{Peermem, "dmabuf:skipped", func(_, b *machine) { b.help = "--use_cuda_bus_id" }},
		{HostMemory, "not tested: b: closed", func(_, b *machine) { b.closed = "dmabuf peermem" }},
		{HostMemory, "perftest of a cannot test GPU memory", func(a, _ *machine) { a.help = "" }},
		{SoftRoCE, "dmabuf:skipped peermem:skipped", func(_, b *machine) { b.software = true }},
		{Failed, "reach: b (10.9.0.1) cannot be reached", func(a, _ *machine) { a.largestPing = 0 }},
		{Failed, "mtu: the MTU is 4200 on a and 1500 on b", func(_, b *machine) { b.mtu = 1500 }},
		{Failed, "mtu: small packets arrive", func(a, _ *machine) { a.largestPing = 1472 }},
		{Failed, "rdma-cm: a: the RDMA connection manager", func(a, b *machine) {
			a.on("-R", "Unable to perform rdma_client", 1)
			b.on("-R", "", -1)
		}},
		{Failed, "host-bandwidth: b: perftest ended with status 134", func(_, b *machine) { b.on("-D", "Aborted", 134) }},
		{Failed, "host-bandwidth: a: an RDMA transfer failed", func(a, _ *machine) {
			a.on("ib_read_bw", runAt("host", 380)+" Completion with error at client", 0)
		}},
		{Failed, "perftest is 6.20 on a and 5.60 on b", func(a, b *machine) {
			b.version = "5.60"
			a.on("-R", "Failed to exchange data", 1)
		}},
		{Failed, "a: perftest reported no data", func(a, _ *machine) { a.on("-D", runAt("host", 0), 0) }},
		{DMABUF, "mtu:pass", func(_, b *machine) { b.mtu = 9000 }},
		{DMABUF, "mtu:pass", func(a, b *machine) { a.mtu, b.mtu, a.facts = 2044, 4092, "infiniband:1\n" }},
		{Failed, "dmabuf: data can be written to the GPU of b, but not read from that of a", func(a, _ *machine) {
			a.on("dmabuf", "Completion with error", 1)
		}},
		{Failed, "dmabuf: a: perftest was asked for the route dmabuf, and its output shows host", func(a, _ *machine) {
			a.on("dmabuf", runAt("host", 380), 0)
		}},
		{Failed, "dmabuf: a: CUDA does not know the GPU", func(a, _ *machine) {
			a.on("dmabuf", "We have an error from cuDeviceGetByPCIBusId: 101\n"+runAt("dmabuf", 380), 0)
		}},
		{Failed, "peermem: b: an RDMA transfer failed", func(_, b *machine) { b.on("peermem", "Completion with error", 1) }},
	} {
		a, b := healthy(), healthy()
		c.vary(a, b)
		got := between(t, a, b, Options{Engine: Perftest}).Results[0]
		stopped := (got.Verdict == Failed) == strings.HasSuffix(rungsOf(got), ":fail ") && strings.Count(rungsOf(got), ":fail") <= 1
		lacksFix := c.verdict == Failed && (got.Cause == "") != (got.Fix == "")
		if strings.Contains(got.Cause, "fix:") {
			t.Errorf("the cause holds a fix: %s", got.Cause)
		}
		if got.Verdict != c.verdict || !strings.Contains(rungsOf(got)+got.Cause, c.says) || !stopped || lacksFix {
			t.Errorf("want %s and %q; got %s, %s%s", c.verdict, c.says, got.Verdict, rungsOf(got), got.Cause)
		}
	}
}

func TestOnlySoftwareGetsASecondTryWithALongerTimeout(t *testing.T) {
	for software, want := range map[bool]Verdict{true: SoftRoCE, false: Failed} {
		m := healthy()
		m.software = software
		m.on("65536", "Completion with error", 1)
		m.on("-u", runAt("host", 0.1), 0)
		if got := between(t, m, m, Options{Engine: Perftest, Quick: true, MessageBytes: 65536}).Results[0]; got.Verdict != want {
			t.Errorf("want %s; got %s, %s", want, got.Verdict, got.Cause)
		}
	}
}

func TestAPerftestThatCrashesIsRunAgainWithANote(t *testing.T) {
	for crashes, want := range map[int32]string{0: "rdma-cm:pass", 2: "rdma-cm:pass", 3: "perftest crashed"} {
		m := healthy()
		var runs atomic.Int32
		usual := m.perftest
		m.perftest = func(route string, command []string) (string, int) {
			if slices.Contains(command, "-R") && runs.Add(1) <= crashes {
				return "ERRNO: Operation not supported.", 139
			}
			return usual(route, command)
		}
		got := between(t, m, healthy(), Options{Engine: Perftest}).Results[0]
		if !strings.Contains(rungsOf(got)+got.Cause, want) {
			t.Errorf("after %d crashes, want %q; got %s%s", crashes, want, rungsOf(got), got.Cause)
		}
		var wantNotes []string
		if crashes > 0 {
			wantNotes = []string{"a: perftest crashed with a segmentation fault, and was run again"}
		}
		if !slices.Equal(got.Notes, wantNotes) {
			t.Errorf("after %d crashes, the notes are %q", crashes, got.Notes)
		}
	}
}

func TestRailsThatSlowEachOtherFailTogether(t *testing.T) {
	for shared, want := range map[string]Verdict{"nothing": Failed, "port": DMABUF, "card": DMABUF, "GPU": DMABUF} {
		m := healthy()
		var together atomic.Bool
		usual := m.perftest
		m.perftest = func(route string, command []string) (string, int) {
			m.drops.Add(1)
			if together.Load() {
				return runAt(route, 200), 0
			}
			return usual(route, command)
		}
		first, second := [2]Endpoint{m.endpoint("a"), m.endpoint("b")}, [2]Endpoint{m.endpoint("c"), m.endpoint("d")}
		switch shared {
		case "port":
			second[0].Port, second[1].Port = "a", "a"
		case "card":
			first[0].Card, second[0].Card = "one", "one"
		case "GPU":
			second[0].Name = "a"
		}
		report, _ := Measure(t.Context(), []Link{{Ends: first}, {Ends: second}},
			Options{Progress: func(message string) { together.Store(strings.Contains(message, "all the other links")) }})
		got := report.Results[1]
		notes := fmt.Sprint(got.Notes)
		notesLoopback := strings.Contains(notes, "never used the cable")
		if got.Verdict != want || notesLoopback != (shared == "port") || !strings.Contains(notes, "out_of_sequence +") {
			t.Errorf("got %s, %s%s", got.Verdict, rungsOf(got), notes)
		}
	}
}

func TestOneRouteCanBeTestedAlone(t *testing.T) {
	m := healthy()
	m.on("peermem", runAt("peermem", 20), 0)
	got := between(t, m, m, Options{Route: "dmabuf"}).Results[0]
	if got.Verdict != DMABUF || !strings.HasSuffix(rungsOf(got), "peermem:skipped ") {
		t.Errorf("got %s, %s", got.Verdict, rungsOf(got))
	}
}

func TestASweepThatFailsIsANote(t *testing.T) {
	m := healthy()
	m.on("-a", "Couldn't allocate MR", 1)
	got := between(t, m, m, Options{Sweep: true}).Results[0]
	if got.Verdict != DMABUF || !strings.Contains(fmt.Sprint(got.Notes), "by message size could not be measured") {
		t.Errorf("got %s, %s", got.Verdict, got.Notes)
	}
}

// perftest measures the clock anew for each size, and prints 0.00 for a size where that fails.
func TestASizeThatPerftestCouldNotTimeIsNoFigure(t *testing.T) {
	for spoiledRuns, want := range map[int32]string{
		2: "[380 390] []",
		3: "[] [the bandwidth by message size could not be measured: a: perftest reported no data moved]",
	} {
		m := healthy()
		var runs atomic.Int32
		usual := m.perftest
		m.perftest = func(route string, command []string) (string, int) {
			switch {
			case !slices.Contains(command, "-a"):
				return usual(route, command)
			case runs.Add(1) <= spoiledRuns:
				return runAt(route, 380) + "Correlation coefficient r^2: 0.71 < 0.9\n 131072 1000 0.00 0.00 0.000000\n", 0
			}
			return runAt(route, 380) + " 131072 1000 0.00 390.00 0.37\n", 0
		}
		result := between(t, m, healthy(), Options{Quick: true, Sweep: true}).Results[0]
		var onHostMemory []float64
		for _, figure := range result.Sweeps[:min(2, len(result.Sweeps))] {
			onHostMemory = append(onHostMemory, *figure.Gbps)
		}
		if got := fmt.Sprint(onHostMemory, result.Notes); got != want || result.Verdict != DMABUF {
			t.Errorf("after %d spoiled runs, want %s; got %s and %s", spoiledRuns, want, got, result.Verdict)
		}
	}
}

func TestAutoLeavesAPerftestThatCannotLoadCUDA(t *testing.T) {
	m := healthy()
	m.on("dmabuf", "Failed to load CUDA library dynamically", 1)
	got := between(t, m, m, Options{Quick: true}).Results[0]
	if got.Engine != Builtin || !strings.Contains(fmt.Sprint(got.Notes), "cannot load CUDA") {
		t.Errorf("got %s, %s", got.Engine, got.Notes)
	}
}

func TestRungsThatAreLeftOutOrSkipped(t *testing.T) {
	const bandwidths = "host-bandwidth:pass dmabuf:pass peermem:pass "
	noMTU := healthy()
	noMTU.mtu = 0
	noAddress := healthy().endpoint("a")
	noAddress.Address = netip.Addr{}
	for want, to := range map[string]Endpoint{
		"reach:pass mtu:pass " + bandwidths:    healthy().endpoint("b"),
		"reach:pass mtu:skipped " + bandwidths: noMTU.endpoint("b"),
		"reach:skipped " + bandwidths:          noAddress,
	} {
		report, err := Measure(t.Context(), []Link{{Ends: [2]Endpoint{healthy().endpoint("a"), to}}}, Options{Quick: true})
		if err != nil {
			t.Fatal(err)
		}
		if got := rungsOf(report.Results[0]); got != want {
			t.Errorf("want %s; got %s", want, got)
		}
	}
}
