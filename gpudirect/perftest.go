package gpudirect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"hydra/gpudirect/internal/memory"
	"hydra/gpudirect/internal/perftest"
	"hydra/internal/base/problem"
)

const (
	// trialMessages is the length of a short run that comes before the real one.
	trialMessages = 200
	// slowGbps is the speed below which such a run lasts long enough to be the figure.
	slowGbps = 0.2
	// perftestAttempts is how often one test is run at most.
	perftestAttempts = 3
)

var errNoData = problem.New("perftest reported no data moved",
	"check that both sides have the same MTU, and that the host is not overloaded")

var errNoAddress = &problem.Problem{
	Cause: "perftest needs an IP address on both ends",
	Fix:   "use --engine builtin, or give the ports addresses in one subnet",
}

// perftestEngine runs perftest's server on one endpoint, and its client on the other.
type perftestEngine struct {
	bed *testbed
	// note adds a note to the link's result.
	note func(text string)
}

func (e *endpoint) hasPerftest() bool { return e.perftestVersion != "" }

func (e *endpoint) perftestHas(flag string) bool { return strings.Contains(e.perftestHelp, flag) }

// perftestSupports says whether the endpoint's perftest has the flags for a route to GPU memory.
func (e *endpoint) perftestSupports(route memory.Route) bool {
	for _, flag := range e.memoryFlags(route) {
		if name, _, _ := strings.Cut(flag, "="); !e.perftestHas(name) {
			return false
		}
	}
	return true
}

// memoryFlags returns the flags that make perftest use a route.
func (e *endpoint) memoryFlags(route memory.Route) (flags []string) {
	if route != memory.Host {
		flags = append(flags, "--use_cuda_bus_id="+e.GPU)
	}
	if route == memory.DMABUF {
		flags = append(flags, "--use_cuda_dmabuf")
		if e.dataDirect {
			flags = append(flags, "--use_data_direct")
		}
	}
	return flags
}

// pathFlags returns the flags for the endpoint's traffic class, service level and partition.
// The connection manager takes only the first, and finds the others by the address.
func (e *endpoint) pathFlags(byConnectionManager bool) (flags []string) {
	add := func(name string, value int) {
		if value != 0 {
			flags = append(flags, name+"="+strconv.Itoa(value))
		}
	}
	if byConnectionManager {
		add("--tos", e.TrafficClass)
		return flags
	}
	add("--tclass", e.TrafficClass)
	add("--sl", e.ServiceLevel)
	add("--pkey_index", e.pkeyIndex)
	return flags
}

// iterations returns the value for -n, which is never less than the depth of the queue.
func (p perftestEngine) iterations(wanted int) string {
	return strconv.Itoa(max(wanted, p.bed.options.Depth))
}

func (p perftestEngine) measure(ctx context.Context, t test) (float64, error) {
	figure := func(flags ...string) (float64, error) {
		rows, err := p.run(ctx, t, append(flags, "-s", strconv.Itoa(t.messageBytes))...)
		if err != nil {
			return 0, err
		}
		last := rows[len(rows)-1]
		return max(last.Gbps, last.Microseconds), nil
	}
	switch {
	case t.latency && p.bed.hardware:
		return figure("-n", "5000")
	case t.latency:
		return figure("-n", "100")
	case !p.bed.hardware:
		// A timed run leaves out its first and last quarter (the margin, in perftest's
		// src/perftest_parameters.c), and on a very slow link nothing may complete
		// in between. So software first times a fixed number of messages.
		if gbps, err := figure("-n", p.iterations(trialMessages)); err != nil || gbps < slowGbps {
			return gbps, err
		}
	}
	return figure("-D", strconv.Itoa(max(2, int(p.bed.options.Duration.Seconds()))))
}

// sweep measures all of perftest's message sizes in one run. It returns nil in software,
// where the largest sizes would take minutes.
func (p perftestEngine) sweep(ctx context.Context, t test) (map[int]float64, error) {
	if !p.bed.hardware {
		return nil, nil
	}
	rows, err := p.run(ctx, t, "-a", "-n", p.iterations(1000))
	bySize := map[int]float64{}
	for _, row := range rows {
		bySize[row.Bytes] = row.Gbps
	}
	return bySize, err
}

// connect sends a few messages over a connection that the RDMA connection manager makes.
func (p perftestEngine) connect(ctx context.Context) error {
	_, err := p.run(ctx, test{route: memory.Host}, "-R", "-n", "100", "-s", "1024")
	return err
}

// loadsCUDA says whether perftest can load CUDA. It takes a run to find out, because perftest lists
// its CUDA flags even if the library is missing (cuda_memory_init in its src/cuda_memory.c loads it).
func (p perftestEngine) loadsCUDA(ctx context.Context, route memory.Route) bool {
	_, err := p.run(ctx, test{route: route}, "-n", p.iterations(trialMessages), "-s", "1024")
	return !perftest.LacksCUDA(err)
}

// run runs a test and returns the client's rows. It tries again after a failure that says nothing about the link.
func (p perftestEngine) run(ctx context.Context, t test, flags ...string) ([]perftest.Row, error) {
	if !p.bed.perftestCanConnect() {
		return nil, errNoAddress
	}
	rows, err := p.runOnce(ctx, t, flags)
	for range perftestAttempts - 1 {
		// Software answers only when it gets a CPU, which a busy host may not give it in time.
		// A longer timeout costs bandwidth, so the first attempt does without.
		needsLongerTimeout := !p.bed.hardware && perftest.BrokeOff(err) && !slices.Contains(flags, "-u")
		// With -R, the client can connect before the server listens, and then crash.
		crashed := errors.Is(err, perftest.ErrCrashed)
		// A busy host spoils perftest's measuring of the clock (its src/get_clock.c), and with it the figure.
		if !needsLongerTimeout && !crashed && !errors.Is(err, errNoData) {
			break
		}
		if needsLongerTimeout {
			flags = append(flags, "-u", strconv.Itoa(longQPTimeout))
		}
		if crashed {
			cause, _ := causeAndFix(err)
			p.note(cause + ", and was run again")
		}
		rows, err = p.runOnce(ctx, t, flags)
	}
	if a, b := p.bed.endpoints[0], p.bed.endpoints[1]; perftest.BrokeOff(err) && a.perftestVersion != b.perftestVersion {
		err = fmt.Errorf("%w; perftest is %s on %s and %s on %s", err, a.perftestVersion, a.Name, b.perftestVersion, b.Name)
		err = perftest.AsOwnTrouble(err)
	}
	return rows, err
}

// runOnce starts the server, waits until it listens, and then runs the client.
func (p perftestEngine) runOnce(ctx context.Context, t test, flags []string) (rows []perftest.Row, err error) {
	client, server := p.bed.roles(t)
	port := freePort(server)
	flags = append(slices.Clone(flags), "-p", strconv.Itoa(port))
	address := "127.0.0.1"
	if server.Address.IsValid() {
		address = server.Address.String()
	}
	byConnectionManager := slices.Contains(flags, "-R")
	clientFlags := slices.Clone(flags)
	// Before its commit 16ecbfe, perftest -R ignores -d, and so leaves by whichever rail the routing table picks.
	if byConnectionManager && client.Address.IsValid() && client.perftestHas("--bind_source_ip") {
		clientFlags = append(clientFlags, "--bind_source_ip="+client.Address.String())
	}
	runServer := func(ctx context.Context) error {
		_, err := p.runOn(ctx, server, t, flags) // it only repeats the client's figures
		return err
	}
	runClient := func(ctx context.Context) (err error) {
		if err := p.awaitListener(ctx, server, port, byConnectionManager); err != nil {
			return err
		}
		rows, err = p.runOn(ctx, client, t, append(clientFlags, address))
		return err
	}
	err = p.bed.runBoth(ctx, runServer, runClient)
	if err == nil && (len(rows) == 0 || slices.ContainsFunc(rows, perftest.Row.IsBlank)) {
		err = fmt.Errorf("%s: %w", client.Name, perftest.AsOwnTrouble(errNoData))
	}
	return rows, err
}

// freePort returns a TCP port on which the server's machine was not listening. It lies
// below the ephemeral range, so no outgoing connection takes it.
func freePort(server *endpoint) int {
	for {
		if port := 19000 + rand.IntN(10000); !strings.Contains(server.listeners, fmt.Sprintf(":%04X ", port)) {
			return port
		}
	}
}

// runOn runs perftest on one endpoint, and checks that it used the test's route.
func (p perftestEngine) runOn(ctx context.Context, e *endpoint, t test, flags []string) ([]perftest.Row, error) {
	t.route = p.bed.routeAt(e, t)
	output, exitCode, err := e.run(ctx, p.command(e, t, flags)...)
	if err != nil {
		return nil, err
	}
	rows, err := perftest.Read(output, exitCode)
	if used := perftest.RouteIn(output); err == nil && used != t.route {
		cause := fmt.Sprintf("perftest was asked for the route %s, and its output shows %s", t.route, used)
		err = perftest.AsOwnTrouble(problem.New(cause, "use --engine builtin"))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.Name, err)
	}
	return rows, nil
}

// command returns perftest's command line for one endpoint. It leaves the unit at MiB/s,
// because two decimals of Gb/s would round a slow link to nothing.
func (p perftestEngine) command(e *endpoint, t test, flags []string) []string {
	options := p.bed.options
	program := "ib_write_bw"
	if t.latency {
		program = "ib_read_lat"
	} else if t.read {
		program = "ib_read_bw"
	}
	command := withTimeLimit(options.timeLimit(), e.nearNIC(program, "-F", "-d", e.Device)...)
	byConnectionManager := slices.Contains(flags, "-R")
	if !byConnectionManager {
		command = append(command, "-x", strconv.Itoa(e.GIDIndex))
		if !t.latency {
			command = append(command, "-q", strconv.Itoa(options.QueuePairs), "-t", strconv.Itoa(options.Depth))
		}
	}
	if options.StrictOrdering && e.perftestHas("--disable_pcie_relaxed") {
		command = append(command, "--disable_pcie_relaxed")
	}
	return slices.Concat(command, e.memoryFlags(t.route), e.pathFlags(byConnectionManager), flags)
}

// awaitListener waits until the kernel's tables show that the server listens. There is no other sign:
// perftest prints its banner earlier (main in src/write_bw.c), and takes the first connection
// for its client (ethernet_server_connect in src/perftest_communication.c).
func (p perftestEngine) awaitListener(ctx context.Context, server *endpoint, port int, byConnectionManager bool) error {
	script := fmt.Sprintf(`until grep -qs ":%04X [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6; do sleep 0.2; done`, port)
	if byConnectionManager {
		// Without the rdma tool there is no table to watch.
		script = fmt.Sprintf(`PATH=$PATH:/usr/sbin:/sbin; command -v rdma >/dev/null || exec sleep 3
			until rdma resource show cm_id | grep -q "LISTEN.*:%d "; do sleep 0.2; done`, port)
	}
	_, exitCode, err := server.run(ctx, withTimeLimit(p.bed.options.timeLimit(), "sh", "-c", script)...)
	if err == nil && exitCode != 0 {
		err = errors.New(server.Name + ": perftest did not start to listen")
	}
	return err
}
